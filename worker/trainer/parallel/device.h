#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <string>

#include "worker/trainer/parallel/backend.h"

namespace muster {

// GPUs that this build can use.
int CountGpus();
// That GPU, or the CPU if `gpu` is negative.
at::Device DeviceOf(int gpu);
std::string HardwareName(at::Device device);
// All that it has.
int64_t GpuMemoryBytes(at::Device gpu);
// The most that this process has held on the device.
int64_t PeakMemoryBytes(at::Device device);

bool SupportsBf16(at::Device device);
bool HasTensorCores(at::Device gpu);
// Waits for this thread's work on the device, but not for collectives.
void Settle(at::Device device);

// Sets the process up for reproducible work on DeviceOf(gpu). Call it once, before other threads
// start.
at::Device PrepareDevice(int gpu, int threads);

// The one for `options.device`.
std::shared_ptr<Backend> MakeBackend(const GroupOptions& options);

}  // namespace muster

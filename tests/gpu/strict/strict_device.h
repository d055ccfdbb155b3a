// A device that isn't the host, and yet computes real numbers, with the CPU's arithmetic. Its
// pointers fault on the host, and it refuses an operation that mixes its tensors with the host's.
// Linking it into a program makes it that program's GPU.
#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/backend.h"

namespace muster::strict {

inline constexpr at::DeviceType kType = at::kPrivateUse1;

// STRICT_DEVICE_MEMORY, or a P100's.
int64_t TotalBytes();
int64_t PeakBytes();
// Where the host can reach what a pointer of the device's, or null, points to.
void* Reach(const void* pointer);
// The same memory as a tensor of the host's, which keeps it alive.
at::Tensor OnHost(const at::Tensor& tensor);

const KernelBackend& Kernels();

}  // namespace muster::strict

#include "worker/trainer/parallel/device.h"

#include <ATen/Parallel.h>

#include <fstream>

#include "worker/trainer/kernels/memory.h"
#include "worker/trainer/parallel/accelerator.h"

namespace muster {
namespace {

const Accelerator* chosen_accelerator = nullptr;

// Null in a build for CPUs.
const Accelerator* Gpus() {
#ifdef MUSTER_CUDA
  if (chosen_accelerator == nullptr) return &CudaAccelerator();
#endif
  return chosen_accelerator;
}

}  // namespace

void ChooseAccelerator(const Accelerator& accelerator) { chosen_accelerator = &accelerator; }

int CountGpus() { return Gpus() == nullptr ? 0 : Gpus()->Count(); }

at::Device DeviceOf(int gpu) {
  if (gpu < 0) return at::kCPU;
  TORCH_CHECK(gpu < CountGpus(), "CUDA error: there is no GPU ", gpu, "; check `nvidia-smi -L`");
  return {Gpus()->Type(), static_cast<at::DeviceIndex>(gpu)};
}

std::string HardwareName(at::Device device) {
  if (!device.is_cpu()) return Gpus()->Describe(device).name;
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  }
  return "unknown processor";
}

int64_t GpuMemoryBytes(at::Device gpu) { return Gpus()->Describe(gpu).memory_bytes; }

int64_t PeakMemoryBytes(at::Device device) {
  if (!device.is_cpu()) return Gpus()->PeakBytes(device);
  // Not getrusage, whose figure starts from that of the process that launched this one.
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::stoll(line.substr(6)) * 1024;
  }
  return 0;
}

bool SupportsBf16(at::Device device) {
  return device.is_cpu() || Gpus()->Describe(device).has_bf16;
}

bool HasTensorCores(at::Device gpu) { return Gpus()->Describe(gpu).has_tensor_cores; }

void Settle(at::Device device) {
  if (!device.is_cpu()) Gpus()->Settle(device);
}

at::Device PrepareDevice(int gpu, int threads) {
  PoolHostMemory();
  at::set_num_threads(threads);
  const at::Device device = DeviceOf(gpu);
  if (!device.is_cpu()) Gpus()->Open(device);
  return device;
}

std::shared_ptr<Backend> MakeBackend(const GroupOptions& options) {
  return options.device.is_cpu() ? MakeGlooBackend() : Gpus()->MakeBackend(options);
}

}  // namespace muster

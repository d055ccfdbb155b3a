#include "worker/trainer/parallel/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <sys/sysinfo.h>

#include <cstdlib>
#include <fstream>
#ifdef USE_C10D_NCCL
#include <ATen/cuda/CUDAContext.h>
#endif

#include "worker/trainer/kernels/memory.h"

namespace muster {

int CountGpus() { return at::hasCUDA() ? static_cast<int>(at::getNumGPUs()) : 0; }

std::string HardwareName([[maybe_unused]] at::Device device) {
#ifdef USE_C10D_NCCL
  if (device.is_cuda()) return at::cuda::getDeviceProperties(device.index())->name;
#endif
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  }
  return "unknown processor";
}

int64_t DeviceMemoryBytes([[maybe_unused]] at::Device device) {
#ifdef USE_C10D_NCCL
  if (device.is_cuda())
    return static_cast<int64_t>(at::cuda::getDeviceProperties(device.index())->totalGlobalMem);
#endif
  struct sysinfo machine{};
  if (sysinfo(&machine) != 0) return INT64_MAX;
  return static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
}

int64_t PeakMemoryBytes(at::Device device) {
  if (!device.is_cpu())
    return c10::getDeviceAllocator(device.type())
        ->getDeviceStats(device.index())
        .reserved_bytes[0]
        .peak;
  // Not getrusage, whose figure starts from that of the process that launched this one.
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return std::stoll(line.substr(6)) * 1024;
  }
  return 0;
}

bool SupportsBf16([[maybe_unused]] at::Device device) {
#ifdef USE_C10D_NCCL
  if (device.is_cuda()) return at::cuda::getDeviceProperties(device.index())->major >= 8;
#endif
  return true;
}

void Settle([[maybe_unused]] at::Device device) {
#ifdef USE_C10D_NCCL
  if (device.is_cuda()) at::cuda::getCurrentCUDAStream(device.index()).synchronize();
#endif
}

at::Device PrepareDevice(int gpu, int threads) {
  PoolHostMemory();
  at::set_num_threads(threads);
  if (gpu < 0) return at::kCPU;

  // By default NCCL's watchdog ends the process when a peer dies, and the state with it.
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2", /*overwrite=*/0);
  setenv("TORCH_NCCL_ENABLE_MONITORING", "0", /*overwrite=*/0);
  setenv("TORCH_NCCL_RETHROW_CUDA_ERRORS", "0", /*overwrite=*/0);
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*overwrite=*/0);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  // With these, cuBLAS would add a 16-bit product's partial sums in 16 bits.
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
#ifdef USE_C10D_NCCL
  c10::cuda::set_device(static_cast<at::DeviceIndex>(gpu));
#endif
  return {at::kCUDA, static_cast<at::DeviceIndex>(gpu)};
}

}  // namespace muster

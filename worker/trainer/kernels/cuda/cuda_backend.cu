#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "worker/trainer/kernels/cuda/kernels.h"

namespace muster {
namespace gpu {

struct RealThread {
  int64_t block;
  int index;
  float* shared;

  __device__ void Sync() const { __syncthreads(); }
  __device__ float Exchange(float x, int distance) const {
    return __shfl_sync(0xffffffff, x, (index % kWarp) ^ distance);
  }
};

// Two blocks must fit in a multiprocessor's registers, so that one computes while the other waits.
template <typename Kernel>
__global__ void __launch_bounds__(kBlockThreads, 2) Run(const Kernel kernel) {
  __shared__ __align__(16) float shared[kSharedFloats<Kernel>];
  kernel(RealThread{blockIdx.x, static_cast<int>(threadIdx.x), shared});
}

struct RealLauncher {
  template <typename Kernel>
  static void Launch(int64_t blocks, const Kernel& kernel) {
    if (blocks == 0) return;
    TORCH_CHECK(blocks <= INT32_MAX, "out of memory: a kernel needs ", blocks, " blocks");
    Run<<<static_cast<unsigned>(blocks), kBlockThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        kernel);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
};

}  // namespace gpu

const KernelBackend& CudaKernels() {
  static const gpu::Kernels<gpu::RealLauncher> kKernels;
  return kKernels;
}

}  // namespace muster

#include "worker/trainer/parallel/accelerator.h"

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <map>
#include <mutex>

#include "worker/trainer/parallel/cuda/nccl_backend.h"

namespace muster {
namespace {

class Cuda final : public Accelerator {
 public:
  at::DeviceType Type() const override { return at::kCUDA; }
  int Count() const override { return c10::cuda::device_count(); }

  // Remembered, since the driver takes milliseconds to answer, and a step asks.
  Card Describe(at::Device device) const override {
    const std::scoped_lock lock(mutex_);
    if (!cards_.contains(device.index())) {
      cudaDeviceProp card{};
      C10_CUDA_CHECK(cudaGetDeviceProperties(&card, device.index()));
      cards_[device.index()] = {card.name, static_cast<int64_t>(card.totalGlobalMem),
                                card.major >= 8, card.major >= 7};
    }
    return cards_[device.index()];
  }

  void Open(at::Device device) const override {
    // LibTorch gives cuBLAS a workspace for each stream, so this needs no CUBLAS_WORKSPACE_CONFIG.
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
    at::globalContext().setDeterministicFillUninitializedMemory(false);
    // With these, cuBLAS would add a 16-bit product's partial sums in 16 bits.
    at::globalContext().setAllowFP16ReductionCuBLAS(false);
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
    c10::cuda::set_device(device.index());
    at::globalContext().lazyInitDevice(at::kCUDA);
    Describe(device);  // A card that has failed can't be asked for its name.
  }

  int64_t PeakBytes(at::Device device) const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(device.index()).reserved_bytes[0].peak;
  }

  void Settle(at::Device device) const override {
    c10::cuda::getCurrentCUDAStream(device.index()).synchronize();
  }

  std::shared_ptr<Backend> MakeBackend(const GroupOptions& options) const override {
    return MakeNcclBackend(options);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<int, Card> cards_;
};

}  // namespace

const Accelerator& CudaAccelerator() {
  static const Cuda kCuda;
  return kCuda;
}

}  // namespace muster

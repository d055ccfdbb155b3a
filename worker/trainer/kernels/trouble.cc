#include "worker/trainer/kernels/trouble.h"

#include <c10/util/Exception.h>

namespace muster {

std::optional<Trouble> TroubleOf(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return Trouble::kHostMemory;
  const auto* torch = dynamic_cast<const c10::Error*>(&error);
  if (torch == nullptr) return std::nullopt;
  // Only LibTorch's own allocator has a type for this. The driver and cuBLAS give a plain error.
  const auto says = [&](const char* words) {
    return torch->msg().find(words) != std::string::npos;
  };
  if (says("can't allocate memory")) return Trouble::kHostMemory;
  if (says("out of memory") || says("CUBLAS_STATUS_ALLOC_FAILED")) return Trouble::kDeviceMemory;
  return says("CUDA error") || says("CUDA driver error") ? std::optional(Trouble::kDeviceError)
                                                         : std::nullopt;
}

}  // namespace muster

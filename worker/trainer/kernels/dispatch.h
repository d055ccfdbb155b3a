// From tensors to a backend's pointers.
#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/backend.h"

namespace muster {

class CpuBackend;

const KernelBackend& KernelsFor(const at::Tensor& tensor);
// The fastest that this processor can run, unless a test chose otherwise.
const CpuBackend& CpuKernels();
// For tests: host tensors go to this backend from now on; null restores the default.
void ChooseHostKernels(const KernelBackend* backend);
// For tests: those of a device that is neither the host nor CUDA's.
void ChooseDeviceKernels(const KernelBackend& backend);

// Of a contiguous tensor; null for an undefined one.
template <typename T = float>
T* Data(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  TORCH_INTERNAL_ASSERT(tensor.is_contiguous());
  return tensor.data_ptr<T>();
}

// From its first element on, whatever its strides.
Numbers NumbersAt(const at::Tensor& tensor);
// Of a tensor whose rows are contiguous; null for an undefined one.
Numbers NumbersOfRows(const at::Tensor& tensor);
inline Numbers NumbersOf(const at::Tensor& tensor) {
  TORCH_INTERNAL_ASSERT(!tensor.defined() || tensor.is_contiguous());
  return NumbersOfRows(tensor);
}

// To a GPU it goes through pinned memory, so the host doesn't wait for the work that is queued.
at::Tensor Upload(const at::Tensor& on_host, at::Device device);
at::Tensor Upload(const std::vector<int64_t>& values, at::Device device);

}  // namespace muster

#include "worker/trainer/kernels/dispatch.h"

#include <ATen/ops/tensor.h>

#include "worker/trainer/kernels/cpu/cpu_backend.h"

namespace muster {
namespace {

const KernelBackend* chosen = nullptr;
const KernelBackend* chosen_for_devices = nullptr;

}  // namespace

const KernelBackend& KernelsFor(const at::Tensor& tensor) {
#ifdef MUSTER_CUDA
  if (tensor.is_cuda()) return CudaKernels();
#endif
  if (tensor.is_cpu()) return chosen != nullptr ? *chosen : CpuKernels();
  TORCH_INTERNAL_ASSERT(chosen_for_devices != nullptr);
  return *chosen_for_devices;
}

const CpuBackend& CpuKernels() {
  const auto* cpu = dynamic_cast<const CpuBackend*>(chosen);
  return cpu != nullptr ? *cpu : *CpuBackends().front();
}

void ChooseHostKernels(const KernelBackend* backend) { chosen = backend; }

void ChooseDeviceKernels(const KernelBackend& backend) { chosen_for_devices = &backend; }

Numbers NumbersAt(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return {tensor.data_ptr()};
  if (tensor.scalar_type() == at::kHalf) return {tensor.data_ptr(), Numbers::Type::kFp16};
  return {tensor.data_ptr<at::BFloat16>(), Numbers::Type::kBf16};
}

Numbers NumbersOfRows(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  TORCH_INTERNAL_ASSERT(tensor.stride(-1) == 1 || tensor.size(-1) == 1);
  TORCH_INTERNAL_ASSERT(tensor.scalar_type() == at::kFloat || &KernelsFor(tensor) != &CpuKernels());
  return NumbersAt(tensor);
}

at::Tensor Upload(const at::Tensor& on_host, at::Device device) {
  if (device.is_cpu()) return on_host;
  return on_host.pin_memory().to(device, on_host.scalar_type(), /*non_blocking=*/true);
}

at::Tensor Upload(const std::vector<int64_t>& values, at::Device device) {
  return Upload(at::tensor(values), device);
}

}  // namespace muster

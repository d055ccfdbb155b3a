#include "worker/trainer/kernels/integer_sum.h"

#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/multiply.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {

void IntegerSum::Add(const at::Tensor& x) const {
  TORCH_INTERNAL_ASSERT(x.numel() == sums.numel());
  KernelsFor(x).AddAsIntegers(
      {reinterpret_cast<uint32_t*>(Data<int32_t>(sums)), scale, Data<int32_t>(peaks)}, Data(x),
      x.numel());
}

void IntegerSum::AddTransposedProduct(const at::Tensor& a, const at::Tensor& b) const {
  if (!sums.is_cpu()) return Add(Multiply(a.t(), b, Precision::kFp32));
  const TraceSpan span("product");
  TORCH_INTERNAL_ASSERT(sums.numel() == a.size(1) * b.size(1) && a.size(0) == b.size(0));
  CpuKernels().Multiply({.m = a.size(1),
                         .n = b.size(1),
                         .k = a.size(0),
                         .a = {NumbersOfRows(a).data, a.stride(0), /*transposed=*/true},
                         .b = {NumbersOfRows(b).data, b.stride(0)},
                         .c_stride = b.size(1),
                         .integer_scale = scale,
                         .peaks = Data<int32_t>(peaks)},
                        {Data<int32_t>(sums)}, /*rounds=*/false);
}

int64_t IntegerSum::TermsInProduct(int64_t rows) {
  return (rows + kProductDepth - 1) / kProductDepth;
}

}  // namespace muster

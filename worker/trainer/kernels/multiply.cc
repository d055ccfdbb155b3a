#include "worker/trainer/kernels/multiply.h"

#include <ATen/Context.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

at::ScalarType RoundedType(Precision precision) {
  if (precision == Precision::kBf16) return at::kBFloat16;
  return precision == Precision::kFp16 ? at::kHalf : at::kFloat;
}

Matrix MatrixOf(const at::Tensor& x) {
  const bool transposed = !x.is_contiguous();
  TORCH_INTERNAL_ASSERT(!transposed || x.t().is_contiguous());
  return {x.const_data_ptr(), x.size(transposed ? 0 : 1), transposed, NumbersAt(x).type};
}

void ProductOnCpu(at::Tensor& out, const at::Tensor& a, const at::Tensor& b, at::ScalarType type,
                  bool accumulate) {
  if (type != at::kHalf) {
    TORCH_INTERNAL_ASSERT(out.is_contiguous());
    return CpuKernels().Multiply({a.size(0), b.size(1), a.size(1), MatrixOf(a), MatrixOf(b),
                                  nullptr, out.size(1), accumulate},
                                 NumbersAt(out), /*rounds=*/type == at::kBFloat16);
  }
  const at::Tensor product =
      Multiply(a.to(type).to(at::kFloat), b.to(type).to(at::kFloat), Precision::kFp32).to(type);
  accumulate ? out.add_(product) : out.copy_(product);
}

// cuBLAS writes a product in its operands' type, or in fp32.
void ProductOnGpu(at::Tensor& out, const at::Tensor& a, const at::Tensor& b, bool accumulate) {
  if (out.scalar_type() == a.scalar_type()) {
    accumulate ? out.addmm_(a, b) : at::mm_out(out, a, b);
  } else if (out.scalar_type() == at::kFloat) {
    accumulate ? at::addmm_out(out, out, a, b, at::kFloat) : at::mm_out(out, a, b, at::kFloat);
  } else {
    accumulate ? out.add_(a.mm(b)) : out.copy_(a.mm(b));
  }
}

void ProductInto(at::Tensor& out, const at::Tensor& a, const at::Tensor& b, Precision precision,
                 bool accumulate) {
  const TraceSpan span("product");
  TORCH_INTERNAL_ASSERT(a.size(1) == b.size(0) && out.size(0) == a.size(0) &&
                        out.size(1) == b.size(1));
  const at::ScalarType type = RoundedType(precision);
  if (out.is_cpu()) return ProductOnCpu(out, a, b, type, accumulate);
  // The switch is the whole process's, and merging an adapter must stay exact.
  if (type == at::kFloat) at::globalContext().setAllowTF32CuBLAS(precision == Precision::kTf32);
  ProductOnGpu(out, a.to(type), b.to(type), accumulate);
}

}  // namespace

at::ScalarType OperandType(Precision precision, at::Device device) {
  return device.is_cpu() ? at::kFloat : RoundedType(precision);
}

at::Tensor Multiply(const at::Tensor& a, const at::Tensor& b, Precision precision,
                    at::ScalarType type) {
  at::Tensor out = a.new_empty({a.size(0), b.size(1)}, type);
  ProductInto(out, a, b, precision, /*accumulate=*/false);
  return out;
}

void MultiplyInto(at::Tensor out, const at::Tensor& a, const at::Tensor& b, Precision precision) {
  ProductInto(out, a, b, precision, /*accumulate=*/false);
}

void AddProduct(at::Tensor& sum, const at::Tensor& a, const at::Tensor& b, Precision precision,
                at::ScalarType type) {
  if (sum.defined()) return ProductInto(sum, a, b, precision, /*accumulate=*/true);
  sum = Multiply(a, b, precision, type);
}

}  // namespace muster

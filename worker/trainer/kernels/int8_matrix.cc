#include "worker/trainer/kernels/int8_matrix.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

struct Quantized {
  explicit Quantized(const at::Tensor& x) : args{x.size(0), x.size(1), Data(x)} {
    bytes = at::empty({args.rows, args.blocks() * kInt8Run}, at::kChar);
    scales = at::empty({args.rows, args.blocks(), 2});
    args.bytes = Data<int8_t>(bytes);
    args.scales = reinterpret_cast<Int8Scale*>(Data(scales));
    CpuKernels().Quantize(args);
  }

  QuantizeArgs args;
  at::Tensor bytes, scales;
};

}  // namespace

Int8Matrix::Int8Matrix(const at::Tensor& matrix) {
  const int64_t blocks = (matrix.size(1) + kInt8Run - 1) / kInt8Run;
  const int64_t strips = (matrix.size(0) + kInt8Strip - 1) / kInt8Strip;
  strips_ = at::zeros({strips, blocks * kInt8Run / 4, kInt8Strip}, at::kInt);
  scales_ = at::zeros({strips, blocks, kInt8Strip});
  for (int64_t i = 0; i < strips; ++i) {
    const Quantized rows(matrix.slice(0, i * kInt8Strip, (i + 1) * kInt8Strip).to(at::kFloat));
    strips_[i].narrow(1, 0, rows.args.rows).copy_(rows.bytes.bitwise_xor_(-128).view(at::kInt).t());
    scales_[i].narrow(1, 0, rows.args.rows).copy_(rows.scales.select(2, 0).t());
  }
  scales_.div_(kInt8Run);
}

void Int8Matrix::MultiplyInto(const at::Tensor& out, const at::Tensor& x) const {
  const TraceSpan span("product");
  const Quantized rows(x);
  CpuKernels().Multiply(
      Int8Product{rows.args, out.size(1), Data<int32_t>(strips_), Data(scales_), Data(out)});
}

}  // namespace muster

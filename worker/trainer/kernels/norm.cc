#include "worker/trainer/kernels/norm.h"

#include <ATen/ops/empty_like.h>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/reductions.h"

namespace muster {
namespace {

NormArgs ArgsOf(const Normalization& in) {
  return {in.x_td.size(0),  in.x_td.size(1), Data(in.x_td),  Data(in.weight_d),
          Data(in.scale_t), Data(in.mean_t), Data(in.bias_d)};
}

}  // namespace

at::Tensor Normalization::Forward(double epsilon, at::ScalarType type) {
  scale_t = x_td.new_empty({x_td.size(0)});
  if (bias_d.defined()) mean_t = at::empty_like(scale_t);
  at::Tensor out_td = at::empty_like(x_td, type);
  KernelsFor(x_td).Norm(ArgsOf(*this), static_cast<float>(epsilon), NumbersOf(out_td));
  return out_td;
}

void Normalization::Backward(const at::Tensor& out_gradient_td, const at::Tensor& x_gradient_td,
                             const at::Tensor& weight_gradient_d) const {
  const at::Tensor partial =
      x_td.new_empty({(x_td.size(0) + kNormRows - 1) / kNormRows, x_td.size(1)});
  KernelsFor(x_td).NormBackward(ArgsOf(*this),
                                {Data(out_gradient_td), Data(x_gradient_td), Data(partial)});
  if (weight_gradient_d.defined()) weight_gradient_d.add_(SumOfRows(partial));
}

}  // namespace muster

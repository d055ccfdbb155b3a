#include "worker/trainer/layers/norm.h"

#include <ATen/ops/zeros_like.h>

#include "worker/trainer/kernels/norm.h"

namespace muster {

Norm::Norm(Parameters& parameters, const std::optional<NormSpec>& spec, int64_t width, Of of)
    : width_(width) {
  if (!spec) return;
  const auto declare = [&](const std::string& name, double initial) {
    return parameters.Declare({.name = name,
                               .shape = {width},
                               .initial_mean = initial,
                               .group = ParameterGroup::kNorms,
                               .decays = false,
                               .serves_units = of == Of::kHeads});
  };
  weight_d_ = declare(spec->name, spec->initial_weight);
  if (spec->kind == NormSpec::Kind::kLayer) bias_d_ = declare(BiasName(spec->name), 0);
  epsilon_ = spec->epsilon;
  adds_one_ = spec->kind == NormSpec::Kind::kRmsPlusOne;
}

at::Tensor Norm::Factors(const Parameters::Handle& weight_d) const {
  const at::Tensor wide_d = weight_d.Weight().to(at::kFloat);
  return adds_one_ ? wide_d.add(1) : wide_d;
}

at::Tensor Norm::Forward(const at::Tensor& x_td, Saved* saved, at::ScalarType type) const {
  if (!weight_d_) return x_td.to(type);
  Normalization norm{x_td.contiguous().view({-1, width_}), Factors(*weight_d_),
                     bias_d_ ? bias_d_->Weight().to(at::kFloat) : at::Tensor()};
  const at::Tensor out_td = norm.Forward(epsilon_, type);
  if (saved != nullptr) *saved = {norm.x_td, norm.scale_t, norm.mean_t};
  return out_td.view(x_td.sizes());
}

at::Tensor Norm::Backward(const Saved& saved, const at::Tensor& out_gradient_td,
                          const at::Tensor& sum_td) const {
  if (!weight_d_) return sum_td.defined() ? sum_td.add_(out_gradient_td) : out_gradient_td;
  at::Tensor gradient_td = sum_td.defined() ? sum_td : at::zeros_like(out_gradient_td, at::kFloat);
  const at::Tensor rows_td = out_gradient_td.to(at::kFloat).view_as(saved.x_td);
  const at::Tensor factors_d = Factors(*weight_d_);
  weight_d_->AddGradient(rows_td.size(0), [&](Extent rows, const at::Tensor& gradient_d) {
    const at::Tensor mean_t = bias_d_ ? rows.In(saved.mean_t) : at::Tensor();
    Normalization{rows.In(saved.x_td), factors_d, {}, rows.In(saved.scale_t), mean_t}.Backward(
        rows.In(rows_td), rows.In(gradient_td.view_as(rows_td)), gradient_d);
  });
  if (bias_d_) bias_d_->AddColumnSums(rows_td);
  return gradient_td;
}

}  // namespace muster

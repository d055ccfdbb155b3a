#include "worker/trainer/layers/rms_norm.h"

#include "worker/trainer/kernels/norm.h"

namespace muster {

RmsNorm::RmsNorm(Parameters& parameters, const NormSpec& spec, int64_t width)
    : weight_d_(parameters.Declare({.name = spec.name,
                                    .shape = {width},
                                    .initial_mean = spec.initial_weight,
                                    .group = ParameterGroup::kNorms,
                                    .decays = false})),
      epsilon_(spec.epsilon) {}

at::Tensor RmsNorm::Forward(const at::Tensor& x_td, Saved* saved) const {
  Normalization norm{x_td, weight_d_.Weight().to(at::kFloat)};
  at::Tensor out_td = norm.Forward(epsilon_);
  if (saved != nullptr) *saved = {x_td, norm.scale_t};
  return out_td;
}

void RmsNorm::Backward(const Saved& saved, const at::Tensor& out_gradient_td,
                       const at::Tensor& x_gradient_td) const {
  Normalization{saved.x_td, weight_d_.Weight().to(at::kFloat), saved.scale_t}.Backward(
      out_gradient_td, x_gradient_td, weight_d_.Gradient());
}

}  // namespace muster

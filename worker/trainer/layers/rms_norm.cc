#include "worker/trainer/layers/rms_norm.h"

#include "worker/trainer/kernels/norm.h"

namespace muster {

RmsNorm::RmsNorm(Parameters& parameters, const std::string& name, int64_t width, double epsilon,
                 double initial_weight)
    : weight_d_(parameters.Declare({.name = name,
                                    .shape = {width},
                                    .initial_mean = initial_weight,
                                    .group = ParameterGroup::kNorms,
                                    .decays = false})),
      epsilon_(epsilon) {}

at::Tensor RmsNorm::Forward(const at::Tensor& x_td, Tape& tape) const {
  Normalization norm{tape.Push(x_td), weight_d_.Weight().to(at::kFloat)};
  at::Tensor out_td = norm.Forward(epsilon_);
  tape.Push(norm.scale_t);
  return out_td;
}

void RmsNorm::Backward(const at::Tensor& out_gradient_td, const at::Tensor& x_gradient_td,
                       Tape& tape) const {
  const at::Tensor scale_t = tape.Pop();
  Normalization{tape.Pop(), weight_d_.Weight().to(at::kFloat), scale_t}.Backward(
      out_gradient_td, x_gradient_td, weight_d_.Gradient());
}

}  // namespace muster

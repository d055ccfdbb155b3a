#pragma once

#include <string>

#include "worker/trainer/layers/model.h"

namespace muster {

// Scales each token by its root mean square, then each feature by a weight.
class RmsNorm {
 public:
  RmsNorm(Parameters& parameters, const std::string& name, int64_t width, double epsilon,
          double initial_weight);

  at::Tensor Forward(const at::Tensor& x_td, Tape& tape) const;
  // Adds to `x_gradient_td`.
  void Backward(const at::Tensor& out_gradient_td, const at::Tensor& x_gradient_td,
                Tape& tape) const;

 private:
  Parameters::Handle weight_d_;
  double epsilon_;
};

}  // namespace muster

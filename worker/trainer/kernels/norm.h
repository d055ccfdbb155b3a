#pragma once

#include <ATen/core/Tensor.h>

namespace muster {

// Scales each token by one over its root mean square, then each feature by a weight. With a bias it
// is a LayerNorm: it first takes the token's mean away, and at the end adds the bias.
struct Normalization {
  at::Tensor x_td;
  at::Tensor weight_d;
  at::Tensor bias_d;
  at::Tensor scale_t;  // Forward sets these two, for Backward.
  at::Tensor mean_t;

  at::Tensor Forward(double epsilon, at::ScalarType type = at::kFloat);
  // Adds to the last two. The weight's may be undefined.
  void Backward(const at::Tensor& out_gradient_td, const at::Tensor& x_gradient_td,
                const at::Tensor& weight_gradient_d) const;
};

}  // namespace muster

#pragma once

#include <memory>

#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/layers/model.h"

namespace muster {

// out(dropout(activation(in(x)) × gate(x))). `gate` may be null.
struct FeedForwardLayers {
  Activation activation;
  Units features;
  std::unique_ptr<Linear> in, gate, out;

  at::Tensor Forward(const at::Tensor& x_td, const Dropout& dropout, Tape& tape) const;
  // Returns the gradient of x.
  at::Tensor Backward(const at::Tensor& x_td, const at::Tensor& out_gradient_td,
                      const Dropout& dropout, Tape& tape) const;
};

}  // namespace muster

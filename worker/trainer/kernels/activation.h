#pragma once

#include <ATen/core/Tensor.h>

#include "worker/trainer/kernels/dropout.h"

namespace muster {

// dropout(activation(x) × gate), in one pass. `gate_tf` may be undefined. The two may be the
// halves of one tensor's rows.
struct GatedActivation {
  Activation activation;
  at::Tensor x_tf;
  at::Tensor gate_tf;
  Dropout dropout;

  at::Tensor Forward() const;
  // Replaces x and the gate with their gradients.
  void Backward(const at::Tensor& out_gradient_tf) const;
};

}  // namespace muster

#pragma once

#include "common/models/transformer_spec.h"
#include "worker/trainer/layers/parameters.h"

namespace muster {

// Scales each token by its root mean square, then each feature by a weight.
class RmsNorm {
 public:
  struct Saved {
    at::Tensor x_td;
    at::Tensor scale_t;
  };

  RmsNorm(Parameters& parameters, const NormSpec& spec, int64_t width);

  at::Tensor Forward(const at::Tensor& x_td, Saved* saved = nullptr) const;
  // Adds to `x_gradient_td`.
  void Backward(const Saved& saved, const at::Tensor& out_gradient_td,
                const at::Tensor& x_gradient_td) const;

 private:
  Parameters::Handle weight_d_;
  double epsilon_;
};

}  // namespace muster

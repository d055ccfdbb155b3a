#pragma once

#include <optional>

#include "common/models/transformer_spec.h"
#include "worker/trainer/layers/parameters.h"

namespace muster {

// Normalises each run of `width` features. With no spec it lets its input through.
class Norm {
 public:
  struct Saved {
    at::Tensor x_td;
    at::Tensor scale_t;
    at::Tensor mean_t;
  };
  // A norm of each head sees only the heads of its own tensor-parallel rank.
  enum class Of : uint8_t { kTokens, kHeads };

  Norm(Parameters& parameters, const std::optional<NormSpec>& spec, int64_t width,
       Of of = Of::kTokens);

  // What it takes, in either direction, to give a result of that type. A real norm needs fp32.
  at::ScalarType InputType(at::ScalarType type) const { return weight_d_ ? at::kFloat : type; }
  at::Tensor Forward(const at::Tensor& x_td, Saved* saved = nullptr,
                     at::ScalarType type = at::kFloat) const;
  // Returns the gradient of x, which it adds to `sum_td` if that is defined.
  at::Tensor Backward(const Saved& saved, const at::Tensor& out_gradient_td,
                      const at::Tensor& sum_td = {}) const;

 private:
  at::Tensor Factors(const Parameters::Handle& weight_d) const;

  std::optional<Parameters::Handle> weight_d_;
  std::optional<Parameters::Handle> bias_d_;
  int64_t width_;
  double epsilon_ = 0;
  bool adds_one_ = false;
};

}  // namespace muster

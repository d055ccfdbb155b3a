// Rotary positions: element i of a head turns with element i + half, by the position times a
// frequency.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace muster {

// Transformers' rope_parameters.
struct RotaryConfig {
  enum class Scaling : uint8_t { kNone, kLinear, kLlama3, kYarn };

  double base = 10'000;
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  double trained_length = 0;
  // A pair that makes more turns than `fast_turns` over the trained length keeps its frequency, and
  // one that makes fewer than `slow_turns` is slowed by the whole factor.
  double slow_turns = 0;
  double fast_turns = 0;
  bool whole_borders = true;  // YaRN's "truncate".
  double amplitude = 1;       // YaRN's "attention_factor".
};

class Rotary {
 public:
  Rotary(const RotaryConfig& config, int64_t head_width);

  // [cosine or sine, tokens, 1, half a head].
  at::Tensor At(const at::Tensor& positions_t) const;

 private:
  at::Tensor frequencies_;
  double amplitude_;
};

// Turns every head, and multiplies by `scale`. Backwards, that gives the gradient.
at::Tensor Rotate(const at::Tensor& x_te, const at::Tensor& rotation, double scale, bool backwards);

}  // namespace muster

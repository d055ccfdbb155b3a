// Rotary positions: element i of a head turns with element i + half, by the position times a
// frequency.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "common/models/transformer_spec.h"

namespace muster {

class Rotary {
 public:
  Rotary(const RotarySpec& spec, int64_t head_width);

  // [cosine or sine, tokens, 1, half a head].
  at::Tensor At(const at::Tensor& positions_t) const;

 private:
  at::Tensor frequencies_;
  double amplitude_;
};

}  // namespace muster

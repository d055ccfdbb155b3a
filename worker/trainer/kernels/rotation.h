#pragma once

#include <ATen/core/Tensor.h>

namespace muster {

// Turns every head in place, multiplies it by `scale`, and returns it. Backwards, that gives the
// gradient. `rotation` is [cosine or sine, tokens, 1, half a head]; with none it only multiplies.
at::Tensor Rotate(const at::Tensor& x_te, const at::Tensor& rotation, double scale,
                  bool backwards = false);

}  // namespace muster

#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "worker/trainer/kernels/multiply.h"

namespace muster {

// The gradient of a chunk of logits, as three terms that are cheap to multiply:
//
// - each token's label, and its entries above a threshold;
// - m(t) q(v), where m is what a token has left over, and q is what all tokens have left over in a
//   column, scaled to add up to 1;
// - the constant that label smoothing takes from every entry.
//
// Row sums and column sums are thus those of the exact gradient.
class SparseGradient {
 public:
  // The probability above which an entry is kept. Errors are then about those of bfloat16.
  static constexpr double kThreshold = 0x1p-18;

  // `gradient_tv` is scale × (probabilities - labels) - `spread`, and must not change meanwhile.
  SparseGradient(const at::Tensor& gradient_tv, double scale, double spread);

  // Above this share of kept entries, dense products are sooner. `muster-device-check DEVICE head`
  // measures it. A GPU's is so far only predicted, from its memory's speed.
  static double BreakEven(at::Device device, Precision precision);

  // It waits for the device.
  int64_t CountKept() const;
  // The gradient × the matrix, in fp32.
  at::Tensor Times(const at::Tensor& matrix_vd) const;
  // sum += the gradient's transpose × the hidden states.
  void AddTransposedTimes(const at::Tensor& sum_vd, const at::Tensor& hidden_td) const;

 private:
  // What the last two terms give: a row to be scaled by m or q, and one that every row gets.
  at::Tensor RestOf(const at::Tensor& dropped_c, const at::Tensor& dense_cd) const;

  at::Tensor gradient_tv_;
  float spread_;
  at::Tensor kept_tw_, kept_bv_, count_tp_;
  at::Tensor dropped_t_, dropped_v_;
};

}  // namespace muster

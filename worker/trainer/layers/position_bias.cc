#include "worker/trainer/layers/position_bias.h"

#include <ATen/ops/arange.h>

#include <cmath>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/portable_math.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/kernels/tokens.h"

namespace muster {

PositionBias::PositionBias(const Blueprint& from, const PositionBiasSpec& spec,
                           const AttentionSpec& attention)
    : table_(from.parameters.Declare({.name = spec.table.name,
                                      .shape = {spec.buckets, attention.heads},
                                      .initial_deviation = spec.table.initial_deviation,
                                      .group = from.site.group(),
                                      .decays = false,
                                      .units = {0, attention.key_heads},
                                      .rows = Rows::kSequences})),
      buckets_(spec.buckets),
      max_distance_(spec.max_distance),
      causal_(!from.site.in_encoder) {}

at::Tensor PositionBias::Buckets(int64_t length) const {
  const at::Tensor offset = at::arange(1 - length, length, at::kLong);
  const int64_t one_side = causal_ ? buckets_ : buckets_ / 2;
  const at::Tensor distance = causal_ ? offset.neg().clamp_min(0) : offset.abs();
  // Near distances have a bucket each; farther ones share on a log scale. The borders fall where
  // the published weights expect them only if this is computed in fp32, in this order.
  const int64_t exact = one_side / 2;
  const double span = std::log(static_cast<double>(max_distance_) / static_cast<double>(exact));
  const at::Tensor far = Logarithms(distance.clamp_min(exact).to(at::kFloat).div(exact))
                             .div(span)
                             .mul(one_side - exact);
  at::Tensor bucket =
      distance.where(distance.lt(exact), far.to(at::kLong).add(exact).clamp_max(one_side - 1));
  if (!causal_) bucket.add_(offset.gt(0).mul(one_side));
  return Upload(bucket, table_.Weight().device());
}

at::Tensor PositionBias::Forward(int64_t length) const {
  return table_.Weight().index_select(0, Buckets(length)).to(at::kFloat).t().contiguous();
}

at::Tensor PositionBias::LastRow(int64_t length) const {
  return Forward(length).narrow(1, 0, length).contiguous();
}

void PositionBias::Backward(const at::Tensor& gradient_sho) const {
  if (!table_.Gradient().defined()) return;
  const at::Tensor buckets = Buckets((gradient_sho.size(2) + 1) / 2);
  table_.AddGradient(gradient_sho.size(0), [&](Extent sequences, const at::Tensor& gradient) {
    AddRows(gradient, buckets, SumInOrder(sequences.In(gradient_sho), 0).t().contiguous());
  });
}

}  // namespace muster

#include "worker/trainer/layers/attention.h"

#include <utility>

#include "worker/trainer/layers/rotary.h"

namespace muster {
namespace {

void AppendRows(at::Tensor& cache, int64_t held, const at::Tensor& rows_re) {
  const int64_t needed = held + rows_re.size(0);
  if (!cache.defined() || cache.size(0) < needed) {
    const at::Tensor old = std::exchange(cache, rows_re.new_empty({2 * needed, rows_re.size(1)}));
    if (held > 0) cache.narrow(0, 0, held).copy_(old.narrow(0, 0, held));
  }
  cache.slice(0, held, needed).copy_(rows_re);
}

}  // namespace

Attention::Attention(const Blueprint& from)
    : site_(from.site),
      cross_(from.sublayer.kind == SublayerSpec::Kind::kCrossAttention),
      learns_bias_(!cross_ && from.sublayer.stack->position_bias),
      groups_(from.operations.MakeUnits(from.sublayer.attention->key_heads)),
      heads_in_group_(from.sublayer.attention->heads / groups_.total),
      window_(from.sublayer.stack->window),
      query_scale_(from.sublayer.attention->query_scale) {
  const auto matrices = from.sublayer.attention->Matrices(from.model.width, cross_);
  query_ = from.MakeLinear(matrices[0]);
  key_ = from.MakeLinear(matrices[1]);
  value_ = from.MakeLinear(matrices[2]);
  output_ = from.MakeLinear(matrices[3]);
}

at::Tensor Attention::Forward(const Batch& batch, const at::Tensor& x_td, const Flow& flow,
                              Saved& saved) const {
  saved.attended_td = cross_ ? flow.memory_td : x_td;
  if (!cross_) {
    saved.rotation = flow.rotation;
    saved.bias_ho = flow.bias_ho;
  }
  saved.in = {Rotate(query_->Forward(x_td), saved.rotation, query_scale_),
              Rotate(key_->Forward(saved.attended_td), saved.rotation, 1),
              value_->Forward(saved.attended_td)};
  saved.out = Kernel(batch, saved).Forward();
  return groups_.Sum(output_->Forward(saved.out.mixed_te));
}

at::Tensor Attention::Backward(const Batch& batch, const at::Tensor& x_td,
                               const at::Tensor& out_gradient_td, Saved saved,
                               Flow& gradient) const {
  at::Tensor mixed_gradient_te;
  output_->Backward(saved.out.mixed_te, out_gradient_td, mixed_gradient_te);
  if (const Packing& packing = site_.TokensOf(batch).packing;
      learns_bias_ && !gradient.bias_ho.defined())
    gradient.bias_ho = x_td.new_zeros({packing.sequences(), Heads(), 2 * packing.longest - 1});
  const QueryKeyValue in_gradient = Kernel(batch, saved)
                                        .Backward(std::exchange(saved.out, {}), mixed_gradient_te,
                                                  learns_bias_ ? gradient.bias_ho : at::Tensor());

  at::Tensor x_gradient_td;
  at::Tensor& attended_gradient_td = cross_ ? gradient.memory_td : x_gradient_td;
  query_->Backward(x_td,
                   Rotate(in_gradient.query_te, saved.rotation, query_scale_, /*backwards=*/true),
                   x_gradient_td);
  key_->Backward(saved.attended_td,
                 Rotate(in_gradient.key_te, saved.rotation, 1, /*backwards=*/true),
                 attended_gradient_td);
  value_->Backward(saved.attended_td, in_gradient.value_te, attended_gradient_td);
  return groups_.Sum(x_gradient_td);
}

at::Tensor Attention::Decode(const DecodingStep& step, const at::Tensor& x_rd, const Flow& flow,
                             SublayerCache& cache) const {
  if (!cross_) {
    AppendRows(cache.keys, step.rows_before, Rotate(key_->Forward(x_rd), flow.rotation, 1));
    AppendRows(cache.values, step.rows_before, value_->Forward(x_rd));
  } else if (step.position == 0) {
    cache = {key_->Forward(flow.memory_td), value_->Forward(flow.memory_td)};
  }
  const at::Tensor query_re =
      Rotate(query_->Forward(x_rd), cross_ ? at::Tensor() : flow.rotation, query_scale_);
  return groups_.Sum(output_->Forward(AttendToListed({query_re, cache.keys, cache.values}, Heads(),
                                                     cross_ ? step.source_rn : step.past_rn,
                                                     cross_ ? at::Tensor() : flow.bias_ho)));
}

PackedAttention Attention::Kernel(const Batch& batch, const Saved& saved) const {
  const Packing& own = site_.TokensOf(batch).packing;
  return {.queries = own,
          .keys = cross_ ? batch.source.packing : own,
          .heads = Heads(),
          .causal = !cross_ && !site_.in_encoder,
          .window = window_,
          .dropout = groups_.PartOf(site_.InnerDropout(batch, /*on=*/true), heads_in_group_),
          .in = saved.in,
          .bias_ho = saved.bias_ho};
}

}  // namespace muster

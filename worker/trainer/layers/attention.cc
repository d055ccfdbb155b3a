#include "worker/trainer/layers/attention.h"

#include <utility>

#include "worker/trainer/kernels/rotation.h"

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
    : Attention(from, *from.sublayer.attention,
                from.sublayer.attention->Matrices(
                    from.model.width, from.sublayer.kind == SublayerSpec::Kind::kCrossAttention)) {}

Attention::Attention(const Blueprint& from, const AttentionSpec& spec,
                     const std::vector<MatrixSpec>& matrices)
    : site_(from.site),
      cross_(from.sublayer.kind == SublayerSpec::Kind::kCrossAttention),
      groups_(from.operations.MakeUnits(spec.key_heads)),
      heads_in_group_(spec.heads / groups_.total),
      head_width_(spec.head_width),
      window_(spec.window),
      rotary_(spec.rotary),
      query_scale_(spec.query_scale),
      score_cap_(spec.score_cap),
      query_(from, matrices, 0, groups_),
      key_(from, matrices, 1, groups_),
      value_(from, matrices, 2, groups_),
      output_(from, matrices, 3, groups_),
      query_norm_(from.parameters, spec.query_norm, spec.head_width, Norm::Of::kHeads),
      key_norm_(from.parameters, spec.key_norm, spec.head_width, Norm::Of::kHeads) {
  if (spec.position_bias) own_bias_.emplace(from, *spec.position_bias, spec);
  const bool biased = own_bias_ || from.sublayer.stack->position_bias;
  TORCH_INTERNAL_ASSERT(!biased || (from.model.encoder && score_cap_ == 0));
  TORCH_INTERNAL_ASSERT(window_ == INT64_MAX || !(biased || site_.in_encoder));
}

at::Tensor Attention::RotationIn(const Flow& flow) const {
  return cross_ || !flow.rotation.defined() ? at::Tensor()
                                            : flow.rotation.narrow(0, 2 * rotary_, 2);
}

QueryKeyValue Attention::Project(const Batch* batch, const at::Tensor& x_td,
                                 const at::Tensor& attended_td, at::ScalarType type) const {
  if (!attended_td.defined()) return {query_.Forward(batch, x_td, type)};
  const std::vector<at::Tensor> found = OfAttended().Forward(batch, attended_td, type);
  return {cross_ ? query_.Forward(batch, x_td, type) : found[0], found.end()[-2], found.back()};
}

at::Tensor Attention::Forward(const Batch& batch, const at::Tensor& x_td, const Flow& flow,
                              Saved& saved) const {
  saved.attended_td = cross_ ? flow.memory_td.to(x_td.scalar_type()) : x_td;
  saved.rotation = RotationIn(flow);
  if (!cross_)
    saved.bias_ho =
        own_bias_ ? own_bias_->Forward(site_.TokensOf(batch).packing.longest) : flow.bias_ho;
  const at::ScalarType type = Kernel(batch, saved).TypeFor(x_td.device(), head_width_);
  const auto [query, key, value] =
      Project(&batch, x_td, saved.attended_td, query_norm_.InputType(key_norm_.InputType(type)));
  saved.in = {
      Rotate(query_norm_.Forward(query, &saved.query_norm, type), saved.rotation, query_scale_),
      Rotate(key_norm_.Forward(key, &saved.key_norm, type), saved.rotation, 1), value.to(type)};
  saved.out = Kernel(batch, saved).Forward();
  return output_.Forward(&batch, saved.out.mixed_te);
}

at::Tensor Attention::Backward(const Batch& batch, const at::Tensor& x_td,
                               const at::Tensor& out_gradient_td, Saved saved,
                               Flow& gradient) const {
  at::Tensor mixed_gradient_te;
  output_.Backward(batch, saved.out.mixed_te, out_gradient_td, mixed_gradient_te,
                   saved.out.mixed_te.scalar_type());
  at::Tensor own_bias_gradient_sho;
  at::Tensor& bias_gradient_sho = cross_ || own_bias_ ? own_bias_gradient_sho : gradient.bias_ho;
  if (const Packing& packing = site_.TokensOf(batch).packing;
      saved.bias_ho.defined() && !bias_gradient_sho.defined())
    bias_gradient_sho =
        x_td.new_zeros({packing.sequences(), Heads(), 2 * packing.longest - 1}, at::kFloat);
  const QueryKeyValue in_gradient =
      Kernel(batch, saved)
          .Backward(std::exchange(saved.out, {}), mixed_gradient_te, bias_gradient_sho);
  if (own_bias_) own_bias_->Backward(bias_gradient_sho);

  const auto turn_back = [&](const at::Tensor& x_te, double scale) {
    return Rotate(x_te, saved.rotation, scale, /*backwards=*/true);
  };
  const std::vector<at::Tensor> projected = {
      query_norm_.Backward(saved.query_norm, turn_back(in_gradient.query_te, query_scale_)),
      key_norm_.Backward(saved.key_norm, turn_back(in_gradient.key_te, 1)), in_gradient.value_te};
  at::Tensor x_gradient_td;
  if (cross_) query_.Backward(batch, x_td, projected[0], x_gradient_td);
  OfAttended().Backward(batch, saved.attended_td, at::TensorList(projected).slice(cross_ ? 1 : 0),
                        cross_ ? gradient.memory_td : x_gradient_td);
  return groups_.Sum(x_gradient_td);
}

at::Tensor Attention::Decode(const DecodingStep& step, const at::Tensor& x_rd, const Flow& flow,
                             SublayerCache& cache) const {
  const at::Tensor rotation = RotationIn(flow);
  // The encoder's output comes only with the first token.
  const auto [query, key, value] =
      Project(nullptr, x_rd, !cross_ ? x_rd : (step.position == 0 ? flow.memory_td : at::Tensor()));
  const at::Tensor key_re = key.defined() ? Rotate(key_norm_.Forward(key), rotation, 1) : key;
  at::Tensor bias_hn;
  if (!cross_) {
    AppendRows(cache.keys, step.rows_before, key_re);
    AppendRows(cache.values, step.rows_before, value);
    bias_hn = own_bias_ ? own_bias_->LastRow(step.position + 1) : flow.bias_ho;
  } else if (key.defined()) {
    cache = {key_re.contiguous(), value.contiguous()};
  }
  const at::Tensor query_re =
      Rotate(query_norm_.Forward(query), rotation, query_scale_).contiguous();
  return output_.Forward(nullptr, AttendToListed({query_re, cache.keys, cache.values}, Heads(),
                                                 cross_ ? step.source_rn : step.past_rn.at(window_),
                                                 bias_hn, score_cap_));
}

PackedAttention Attention::Kernel(const Batch& batch, const Saved& saved) const {
  const Packing& own = site_.TokensOf(batch).packing;
  return {.queries = own,
          .keys = cross_ ? batch.source.packing : own,
          .heads = Heads(),
          .causal = !cross_ && !site_.in_encoder,
          .window = window_,
          .dropout = groups_.PartOf(site_.InnerDropout(batch, batch.dropout.rates.attention),
                                    heads_in_group_),
          .in = saved.in,
          .bias_ho = saved.bias_ho,
          .score_cap = score_cap_,
          .precision = query_.precision(),
          .same_in_any_batch = batch.has_parcels};
}

}  // namespace muster

#include "worker/trainer/kernels/attention.h"

#include <ATen/ops/empty_like.h>

#include <algorithm>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/flash_attention.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

HeadRows HeadRowsOf(const at::Tensor& x_te) {
  TORCH_INTERNAL_ASSERT(x_te.stride(1) == 1);
  return {x_te.const_data_ptr<float>(), x_te.stride(0)};
}

AttentionArgs ArgsOf(const PackedAttention& attention, const PackedAttention::Output& out) {
  const int64_t head_width = attention.in.query_te.size(1) / attention.heads;
  return {.sequences = attention.keys.sequences(),
          .heads = attention.heads,
          .head_width = head_width,
          .key_heads = attention.in.key_te.size(1) / head_width,
          .queries = attention.queries.tokens(),
          .most_queries = attention.queries.longest,
          .most_keys = attention.keys.longest,
          .query_offsets = Data<int64_t>(attention.queries.device_offsets),
          .key_offsets = Data<int64_t>(attention.keys.device_offsets),
          .query_te = HeadRowsOf(attention.in.query_te),
          .key_te = HeadRowsOf(attention.in.key_te),
          .value_te = HeadRowsOf(attention.in.value_te),
          .bias_ho = Data(attention.bias_ho),
          .score_cap = static_cast<float>(attention.score_cap),
          .causal = attention.causal,
          .may_round = attention.UsesBf16(head_width),
          .window = std::min(attention.window, attention.keys.longest),
          .dropout = attention.dropout.Args(),
          .out_te = Data(out.mixed_te),
          .softmax_th = reinterpret_cast<Softmax*>(Data(out.softmax))};
}

}  // namespace

// FlashAttention has no bias or cap, and its dropout would depend on the packing. It lacks some
// widths on some cards, and lays its results out in another way for single queries.
bool PackedAttention::UsesBf16(int64_t head_width) const {
  const bool plain = !bias_ho.defined() && score_cap == 0 && dropout.rate == 0;
  const bool fits = head_width % 8 == 0 && (head_width <= 128 || head_width == 256);
  return precision == Precision::kBf16 && plain && fits && queries.longest > 1;
}

PackedAttention::Output PackedAttention::Forward() const {
  const TraceSpan span("attention");
  if (in.query_te.scalar_type() == at::kBFloat16) return FlashForward(*this);
  Output out{in.query_te.new_empty(in.query_te.sizes()),
             in.query_te.new_empty({queries.tokens(), heads, 2})};
  KernelsFor(out.mixed_te).Attend(ArgsOf(*this, out));
  return out;
}

QueryKeyValue PackedAttention::Backward(const Output& out, const at::Tensor& mixed_gradient_te,
                                        const at::Tensor& bias_gradient_sho) const {
  const TraceSpan span("attention");
  if (in.query_te.scalar_type() == at::kBFloat16)
    return FlashBackward(*this, out, mixed_gradient_te);
  const AttentionArgs args = ArgsOf(*this, out);
  const at::Tensor& like = in.query_te;
  const int64_t parts =
      KernelsFor(like).AttentionParts(same_in_any_batch ? INT32_MAX : keys.longest);
  const at::Tensor query_pte = like.new_empty({parts, queries.tokens(), args.width()});
  const at::Tensor key_te =
      like.new_empty({keys.tokens(), args.key_heads, heads / args.key_heads, args.head_width});
  const at::Tensor value_te = at::empty_like(key_te);
  const at::Tensor mean_th = like.new_empty({queries.tokens(), heads});
  const bool shares_bias = parts > 1 && bias_gradient_sho.defined();
  const at::Tensor bias_psho =
      shares_bias ? like.new_zeros({parts, args.sequences, heads, bias_gradient_sho.size(2)})
                  : bias_gradient_sho;
  KernelsFor(like).AttendBackward(
      args, {parts, Data(mixed_gradient_te), Data(query_pte), Data(key_te), Data(value_te),
             Data(bias_psho), Data(mean_th)});
  if (shares_bias) bias_gradient_sho.add_(SumInOrder(bias_psho, 0));
  return {SumInOrder(query_pte, 0), SumInOrder(key_te, 2).flatten(1),
          SumInOrder(value_te, 2).flatten(1)};
}

at::Tensor AttendToListed(const QueryKeyValue& in, int64_t heads, const at::Tensor& keys_rn,
                          const at::Tensor& bias_hn, double score_cap) {
  at::Tensor out_re = at::empty_like(in.query_te);
  const at::Tensor scores_rhn = out_re.new_empty({heads * keys_rn.numel()});
  const int64_t head_width = out_re.size(1) / heads;
  KernelsFor(out_re).LookUp({out_re.size(0), heads, head_width, keys_rn.size(1),
                             in.key_te.size(1) / head_width, Data<int64_t>(keys_rn),
                             Data(in.query_te), Data(in.key_te), Data(in.value_te), Data(bias_hn),
                             Data(scores_rhn), Data(out_re), static_cast<float>(score_cap)});
  return out_re;
}

}  // namespace muster

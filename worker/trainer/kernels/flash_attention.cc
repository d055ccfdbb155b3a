#include "worker/trainer/kernels/flash_attention.h"

#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>

namespace muster {
namespace {

at::Tensor ByHeads(const PackedAttention& attention, const at::Tensor& x_te) {
  return x_te.view({x_te.size(0), -1, attention.in.query_te.size(1) / attention.heads});
}

// FlashAttention doesn't count the query's own key.
std::optional<int64_t> KeysBefore(const PackedAttention& attention) {
  if (attention.window >= attention.keys.longest) return std::nullopt;
  return attention.window - 1;
}

}  // namespace

PackedAttention::Output FlashForward(const PackedAttention& attention) {
  const auto& [query_te, key_te, value_te] = attention.in;
  const auto [mixed, log_sums, random_state, unused, mask] = at::_flash_attention_forward(
      ByHeads(attention, query_te), ByHeads(attention, key_te), ByHeads(attention, value_te),
      attention.queries.int32_offsets, attention.keys.int32_offsets, attention.queries.longest,
      attention.keys.longest, /*dropout_p=*/0, attention.causal, /*return_debug_mask=*/false,
      /*scale=*/1, KeysBefore(attention));
  return {mixed.flatten(1), log_sums};
}

QueryKeyValue FlashBackward(const PackedAttention& attention, const PackedAttention::Output& out,
                            const at::Tensor& mixed_gradient_te) {
  const auto& [query_te, key_te, value_te] = attention.in;
  const at::Tensor random_state = query_te.new_empty({2}, at::kUInt64);  // Only dropout reads it.
  const auto [query, key, value] = at::_flash_attention_backward(
      ByHeads(attention, mixed_gradient_te), ByHeads(attention, query_te),
      ByHeads(attention, key_te), ByHeads(attention, value_te), ByHeads(attention, out.mixed_te),
      out.softmax, attention.queries.int32_offsets, attention.keys.int32_offsets,
      attention.queries.longest, attention.keys.longest, /*dropout_p=*/0, attention.causal,
      random_state, random_state, /*scale=*/1, KeysBefore(attention));
  return {query.flatten(1), key.flatten(1), value.flatten(1)};
}

}  // namespace muster

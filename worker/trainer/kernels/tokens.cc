#include "worker/trainer/kernels/tokens.h"

#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros_like.h>

#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {

at::Tensor CrossEntropy(const at::Tensor& logits_tv, const at::Tensor& labels_t,
                        double gradient_scale, double smoothing) {
  const TraceSpan span("softmax");
  at::Tensor loss_t = logits_tv.new_empty({logits_tv.size(0)}, at::kFloat);
  KernelsFor(logits_tv).Loss({logits_tv.size(0), logits_tv.size(1), logits_tv.stride(0),
                              NumbersOfRows(logits_tv), Data<int64_t>(labels_t), Data(loss_t),
                              static_cast<float>(gradient_scale), static_cast<float>(smoothing)});
  return loss_t;
}

void AddRows(const at::Tensor& table_vd, const at::Tensor& ids_t, const at::Tensor& rows_td) {
  if (table_vd.scalar_type() != at::kFloat) {
    // Equal ids share a slot. Unlike `unique`, this makes no host wait for a GPU.
    const at::Tensor slots_t = at::searchsorted(std::get<0>(ids_t.sort()), ids_t);
    const at::Tensor sums_td = at::zeros_like(rows_td);
    AddRows(sums_td, slots_t, rows_td);
    table_vd.index_copy_(0, ids_t,
                         table_vd.index_select(0, ids_t).add_(sums_td.index_select(0, slots_t)));
    return;
  }
  KernelsFor(table_vd).AddRows(
      {rows_td.size(0), rows_td.size(1), Data<int64_t>(ids_t), Data(rows_td), Data(table_vd)});
}

Choices LikeliestTokens(const at::Tensor& logits_rv, int64_t count) {
  if (!logits_rv.is_cpu()) {
    const auto [scores, tokens] = logits_rv.log_softmax(1).topk(count);
    return {scores.cpu(), tokens.cpu()};
  }
  const int64_t rows = logits_rv.size(0);
  Choices best{logits_rv.new_empty({rows, count}), logits_rv.new_empty({rows, count}, at::kLong)};
  CpuKernels().Best({rows, logits_rv.size(1), count, Data(logits_rv), Data(best.log_probabilities),
                     Data<int64_t>(best.tokens)});
  return best;
}

}  // namespace muster

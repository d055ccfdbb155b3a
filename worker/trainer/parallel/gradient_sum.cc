#include "worker/trainer/parallel/gradient_sum.h"

#include <ATen/ops/cat.h>

#include <ranges>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {

GradientSum::GradientSum(RankPlace& place, const Model& model, std::vector<int64_t> tokens,
                         GradientFormat format, uint64_t key)
    : mesh_(place.mesh()),
      partition_(place.partition()),
      sharded_(place.sharded_sublayers()),
      parameters_(model.parameters),
      tokens_(std::move(tokens)),
      wire_(mesh_.peers(), format, key) {
  const bool with_vocabulary = !mesh_.coordinate().InLockstep();
  for (const ParameterInfo& info : parameters_.infos()) {
    if (info.group == ParameterGroup::kEmbedding && info.held.size() > 0) embedding_ = &info;
    if (info.group == ParameterGroup::kHead && with_vocabulary && !info.frozen)
      buckets_.Plan(info.Place(), model.AllSublayers().end);
  }
  for (const ParameterInfo& info : parameters_.infos() | std::views::reverse) {
    if (!info.IsOfVocabulary() && sharded_ == nullptr && parameters_.Trains(info))
      buckets_.Plan(info.Place(), info.sublayer);
  }
  if (embedding_ == nullptr) return;
  if (with_vocabulary && !embedding_->sparse) buckets_.Plan(embedding_->Place(), -1);
  used_rows_ = UsedAmong(*embedding_, embedding_->held.rows);
}

at::Tensor GradientSum::UsedAmong(const ParameterInfo& info, Extent rows) const {
  std::vector<int64_t> used;
  for (const int64_t token : tokens_) {
    if (rows.Has(token)) used.push_back(token - info.held.rows.begin);
  }
  return Upload(used, parameters_.weights().device());
}

void GradientSum::Advance(int64_t sublayer, bool last_batch) {
  if (last_batch) buckets_.SendFrom(sublayer);
  // With all sharded there is nowhere to keep a gradient until the next batch.
  if (sharded_ != nullptr && partition_.SublayersOf(mesh_.coordinate()).Has(sublayer) &&
      (last_batch || mesh_.coordinate().shard() == Sharding::kAll))
    sharded_->StartSum(sublayer, wire_);
}

void GradientSum::Finish() {
  buckets_.SendFrom(-1);
  if (embedding_ != nullptr && embedding_->sparse && !mesh_.coordinate().InLockstep() &&
      mesh_.peers().size() > 1)
    SumEmbedding(wire_);
  buckets_.Finish();
  if (sharded_ != nullptr) sharded_->FinishSums(wire_);
  SumAcrossTensorRanks();
  if (embedding_ == nullptr || mesh_.embedding().size() == 1) return;
  const bool stores_bf16 = parameters_.gradients().scalar_type() == at::kBFloat16;
  GradientWire exact(mesh_.embedding(), stores_bf16 ? GradientFormat::kBf16 : GradientFormat::kFp32,
                     0);
  SumEmbedding(exact);
}

void GradientSum::SumEmbedding(GradientWire& wire) const {
  const at::Tensor table = embedding_->In(parameters_.gradients());
  if (embedding_->sparse && used_rows_.numel() == 0) return;
  GradientWire::Sum sum =
      wire.Start(embedding_->sparse ? table.index_select(0, used_rows_) : table);
  const at::Tensor total = wire.Finish(sum).to(table.scalar_type());
  embedding_->sparse ? table.index_copy_(0, used_rows_, total) : table.copy_(total);
}

// Of a parameter that serves units, each tensor rank has found a part of the gradient. Of any other
// each has found all of it, but on other processors not to the same bits, so all take the first
// one's.
void GradientSum::SumAcrossTensorRanks() const {
  if (mesh_.tensor().size() == 1) return;
  std::vector<at::Tensor> gradients;
  std::vector<int64_t> sizes;
  for (const ParameterInfo& info : parameters_.infos()) {
    if (!Partition::IsReplicated(info) || info.owned.size() == 0) continue;
    gradients.push_back(info.In(parameters_.gradients(), info.owned).view(-1));
    sizes.push_back(info.owned.size());
    if (!info.serves_units && mesh_.tensor().rank() > 0) gradients.back().zero_();
  }
  if (gradients.empty()) return;
  const std::vector<at::Tensor> sums =
      mesh_.tensor().Finish(mesh_.tensor().StartSum(at::cat(gradients))).split_with_sizes(sizes);
  for (size_t i = 0; i < sums.size(); ++i) gradients[i].copy_(sums[i]);
}

double GradientSum::ShareOfSquaredNorm() const {
  const TraceSpan span("norm");
  std::vector<at::Tensor> shares;
  for (const ParameterInfo& info : parameters_.infos()) {
    const Box share = partition_.Share(info, mesh_.coordinate());
    if (share.size() == 0 || !parameters_.Trains(info)) continue;
    shares.push_back(
        info.sparse ? info.In(parameters_.gradients()).index_select(0, UsedAmong(info, share.rows))
                    : info.In(parameters_.gradients(), share));
  }
  return shares.empty() ? 0 : SumOfSquares(shares);
}

}  // namespace muster

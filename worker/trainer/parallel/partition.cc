#include "worker/trainer/parallel/partition.h"

#include <algorithm>

#include "worker/trainer/parallel/vocabulary_blocks.h"

namespace muster {
namespace {

Box RowsOfReplica(const Box& box, const MeshCoordinate& coordinate) {
  return {box.rows.Part(coordinate.replica(), coordinate.replicas()), box.columns};
}

}  // namespace

Partition::Partition(const Model& model, std::vector<int64_t> cuts, bool by_parcel)
    : cuts_(std::move(cuts)), by_parcel_(by_parcel) {
  TORCH_INTERNAL_ASSERT(cuts_.back() == std::ssize(model.sublayers));
  const auto last = static_cast<int>(cuts_.size()) - 2;
  for (int stage = 0; stage <= last; ++stage) {
    const bool reads = std::any_of(model.sublayers.begin() + cuts_[stage],
                                   model.sublayers.begin() + cuts_[stage + 1],
                                   [](const auto& sublayer) { return sublayer->ReadsEmbedding(); });
    if (reads || stage == last) vocabulary_stages_.push_back(stage);
    if (reads || (stage == last && model.tied)) embedding_stages_.push_back(stage);
  }
}

Box Partition::Used(const ParameterInfo& info, const MeshCoordinate& coordinate) const {
  Box box = info.Whole();
  if (info.IsOfVocabulary()) {
    const bool here = info.group == ParameterGroup::kHead
                          ? coordinate.stage() == coordinate.layout.pipeline - 1
                          : std::ranges::count(embedding_stages_, coordinate.stage()) > 0;
    if (!here) return {};
    Extent& tokens = info.units[1] > 0 ? box.columns : box.rows;
    tokens = VocabularyBlocks(tokens.size(), by_parcel_)
                 .RowsOfPart(coordinate.vocabulary_part(), coordinate.vocabulary_parts());
    return box;
  }
  if (!SublayersOf(coordinate).Has(info.sublayer)) return {};
  for (const auto& [extent, units] :
       {std::pair(&box.rows, info.units[0]), std::pair(&box.columns, info.units[1])}) {
    if (units == 0) continue;
    const Extent own = Extent{0, units}.Part(coordinate.tensor_rank(), coordinate.layout.tensor);
    const int64_t each = extent->size() / units;
    *extent = {own.begin * each, own.end * each};
  }
  return box;
}

Box Partition::Owned(const ParameterInfo& info, const MeshCoordinate& coordinate) const {
  const Box used = Used(info, coordinate);
  return coordinate.shard() < Sharding::kOptimizer || info.IsOfVocabulary()
             ? used
             : RowsOfReplica(used, coordinate);
}

Box Partition::Share(const ParameterInfo& info, const MeshCoordinate& coordinate) const {
  if ((IsReplicated(info) && coordinate.tensor_rank() > 0) ||
      (info.group == ParameterGroup::kEmbedding && coordinate.stage() != embedding_stages_[0]))
    return {};
  const Box used = Used(info, coordinate);
  return coordinate.InLockstep() && info.IsOfVocabulary() ? used : RowsOfReplica(used, coordinate);
}

}  // namespace muster

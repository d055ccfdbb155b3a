#include "worker/trainer/parallel/partition.h"

#include <algorithm>

namespace muster {
namespace {

Box RowsOfTeam(const Box& box, const Seat& seat) {
  return {box.rows.Part(seat.team(), seat.teams()), box.columns};
}

}  // namespace

Partition::Partition(const Model& model, std::vector<int64_t> cuts) : cuts_(std::move(cuts)) {
  TORCH_INTERNAL_ASSERT(cuts_.back() == std::ssize(model.stages));
  bool tied = true;
  for (const auto* infos : {&model.parameters.infos(), &model.parameters.fixed_infos()})
    tied &= std::ranges::count(*infos, ParameterGroup::kHead, &ParameterInfo::group) == 0;
  const auto last = static_cast<int>(cuts_.size()) - 2;
  for (int segment = 0; segment <= last; ++segment) {
    const bool reads = std::any_of(model.stages.begin() + cuts_[segment],
                                   model.stages.begin() + cuts_[segment + 1],
                                   [](const auto& stage) { return stage->ReadsEmbedding(); });
    if (reads || segment == last) vocabulary_segments_.push_back(segment);
    if (reads || (segment == last && tied)) embedding_segments_.push_back(segment);
  }
}

Box Partition::Used(const ParameterInfo& info, const Seat& seat) const {
  Box box = info.Whole();
  if (info.IsOfVocabulary()) {
    const bool here = info.group == ParameterGroup::kHead
                          ? seat.segment() == seat.layout.segments - 1
                          : std::ranges::count(embedding_segments_, seat.segment()) > 0;
    if (!here) return {};
    return {box.rows.Part(seat.vocabulary_part(), seat.vocabulary_parts()), box.columns};
  }
  if (!StagesOf(seat).Has(info.stage)) return {};
  for (const auto& [extent, units] :
       {std::pair(&box.rows, info.units[0]), std::pair(&box.columns, info.units[1])}) {
    if (units == 0) continue;
    const Extent own = Extent{0, units}.Part(seat.lane(), seat.layout.lanes);
    const int64_t each = extent->size() / units;
    *extent = {own.begin * each, own.end * each};
  }
  return box;
}

Box Partition::Owned(const ParameterInfo& info, const Seat& seat) const {
  const Box used = Used(info, seat);
  return seat.shard() < Sharding::kOptimizer || info.IsOfVocabulary() ? used
                                                                      : RowsOfTeam(used, seat);
}

Box Partition::Share(const ParameterInfo& info, const Seat& seat) const {
  if ((SpansLanes(info) && seat.lane() > 0) ||
      (info.group == ParameterGroup::kEmbedding && seat.segment() != embedding_segments_[0]))
    return {};
  const Box used = Used(info, seat);
  return seat.InLockstep() && info.IsOfVocabulary() ? used : RowsOfTeam(used, seat);
}

}  // namespace muster

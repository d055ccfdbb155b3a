#include "worker/trainer/parallel/sharded_sublayers.h"

#include <ATen/ops/zeros_like.h>

#include <utility>

namespace muster {

ShardedSublayers::ShardedSublayers(const Mesh& mesh, const Partition& partition,
                                   Parameters& parameters)
    : mesh_(mesh),
      partition_(partition),
      parameters_(parameters),
      by_sublayer_(partition.SublayersOf(mesh.coordinate()).end),
      current_(by_sublayer_.size()) {
  for (const auto* infos : {&parameters.infos(), &parameters.fixed_infos()}) {
    for (const ParameterInfo& info : *infos) {
      if (partition.SublayersOf(mesh.coordinate()).Has(info.sublayer) &&
          (Lends() || !parameters.IsFixed(info)))
        by_sublayer_[info.sublayer].push_back(&info);
    }
  }
}

Group::Counts ShardedSublayers::RowsOf(const ParameterInfo& info) const {
  return mesh_.peers().EvenCounts(partition_.Used(info, mesh_.coordinate()).rows.size());
}

ShardedSublayers::Transfers ShardedSublayers::StartGather(int64_t sublayer) {
  Transfers transfers;
  if (sublayer < 0 || current_[sublayer]) return transfers;
  for (const ParameterInfo* info : by_sublayer_[sublayer]) {
    const at::Tensor& flat =
        parameters_.IsFixed(*info) ? parameters_.fixed() : parameters_.weights();
    transfers.emplace_back(info,
                           mesh_.peers().StartJoin(info->In(flat, info->owned), RowsOf(*info)));
  }
  return transfers;
}

void ShardedSublayers::Open(Direction direction, int64_t sublayer, int64_t next) {
  Close();
  const Transfers own = ahead_ ? std::move(*ahead_) : StartGather(sublayer);
  ahead_ = next < 0 ? std::nullopt : std::optional(StartGather(next));
  for (const auto& [info, transfer] : own) {
    const at::Tensor weight = mesh_.peers().Finish(transfer);
    if (!Lends()) {
      info->In(parameters_.weights()).copy_(weight);
      continue;
    }
    const bool trains = direction == Direction::kBackward && !parameters_.IsFixed(*info) &&
                        parameters_.Trains(*info);
    parameters_.loans()[info] = {weight, trains ? at::zeros_like(weight) : at::Tensor()};
  }
  current_[sublayer] = !Lends();
}

void ShardedSublayers::NoteUpdate() {
  if (!parameters_.only_vocabulary()) current_.assign(current_.size(), false);
}

void ShardedSublayers::Reset() {
  Close();
  ahead_.reset();
  sums_.clear();
  current_.assign(current_.size(), false);
}

void ShardedSublayers::StartSum(int64_t sublayer, at::ScalarType type) {
  FinishSums();
  for (const ParameterInfo* info : by_sublayer_[sublayer]) {
    if (parameters_.IsFixed(*info) || !parameters_.Trains(*info)) continue;
    const at::Tensor gradient =
        Lends() ? parameters_.loans().at(info).gradient : info->In(parameters_.gradients());
    sums_.emplace_back(info, mesh_.peers().StartScatter(gradient.to(type), RowsOf(*info)));
  }
}

void ShardedSublayers::FinishSums() {
  for (const auto& [info, transfer] : std::exchange(sums_, {})) {
    const at::Tensor sum = mesh_.peers().Finish(transfer).sum(0, /*keepdim=*/false, at::kFloat);
    if (!Lends()) info->In(parameters_.gradients()).zero_();
    info->In(parameters_.gradients(), info->owned).add_(sum);
  }
}

}  // namespace muster

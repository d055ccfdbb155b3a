#include "worker/trainer/parallel/sharded_sublayers.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/accumulate.h>

#include <algorithm>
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

std::vector<Group::Counts> ShardedSublayers::SizesOf(const Infos& infos) const {
  std::vector<Group::Counts> sizes(mesh_.peers().size());
  for (const ParameterInfo* info : infos) {
    const Box used = partition_.Used(*info, mesh_.coordinate());
    for (int64_t i = 0; i < std::ssize(sizes); ++i)
      sizes[i].push_back(used.rows.Part(i, std::ssize(sizes)).size() * used.columns.size());
  }
  return sizes;
}

std::optional<Group::Transfer> ShardedSublayers::StartGather(int64_t sublayer) {
  if (sublayer < 0 || current_[sublayer] || by_sublayer_[sublayer].empty()) return std::nullopt;
  std::vector<at::Tensor> own;
  for (const ParameterInfo* info : by_sublayer_[sublayer])
    own.push_back(parameters_.Read(*info, info->owned).flatten());
  Group::Counts totals;
  for (const Group::Counts& sizes : SizesOf(by_sublayer_[sublayer]))
    totals.push_back(c10::sum_integers(sizes));
  return mesh_.peers().StartJoin(at::cat(own), totals);
}

void ShardedSublayers::Open(Direction direction, int64_t sublayer, int64_t next) {
  Close();
  const std::optional<Group::Transfer> own = ahead_ ? std::move(ahead_) : StartGather(sublayer);
  ahead_ = StartGather(next);
  current_[sublayer] = !Lends();
  if (!own) return;
  const Infos& infos = by_sublayer_[sublayer];
  const at::Tensor joined = mesh_.peers().Finish(*own);
  std::vector<std::vector<at::Tensor>> pieces(infos.size());
  int64_t first = 0;
  for (const Group::Counts& sizes : SizesOf(infos)) {
    for (size_t i = 0; i < infos.size(); first += sizes[i++])
      pieces[i].push_back(joined.narrow(0, first, sizes[i]));
  }
  for (size_t i = 0; i < infos.size(); ++i) {
    const ParameterInfo& info = *infos[i];
    if (!Lends()) {
      at::Tensor place = info.In(parameters_.weights()).view(-1);
      at::cat_out(place, pieces[i]);
      parameters_.RoundAgain(info);
      continue;
    }
    at::Tensor weight = at::cat(pieces[i]);
    if (info.shape.size() > 1)
      weight = weight.view({-1, partition_.Used(info, mesh_.coordinate()).columns.size()});
    const bool trains = direction == Direction::kBackward && Trains(info);
    parameters_.loans()[&info] = {weight, trains ? at::zeros_like(weight) : at::Tensor()};
  }
}

void ShardedSublayers::NoteUpdate() {
  if (!parameters_.only_vocabulary()) current_.assign(current_.size(), false);
}

void ShardedSublayers::Reset() {
  Close();
  ahead_.reset();
  summed_.clear();
  sum_ = {};
  current_.assign(current_.size(), false);
}

void ShardedSublayers::StartSum(int64_t sublayer, GradientWire& wire) {
  FinishSums(wire);
  std::ranges::copy_if(by_sublayer_[sublayer], std::back_inserter(summed_),
                       [&](const ParameterInfo* info) { return Trains(*info); });
  if (summed_.empty()) return;
  const std::vector<Group::Counts> sizes = SizesOf(summed_);
  int64_t width = 0;
  for (const Group::Counts& each : sizes)
    width = std::max(width, wire.Padded(c10::sum_integers(each)));
  std::vector<at::Tensor> pieces;
  std::vector<int64_t> taken(summed_.size());
  for (const Group::Counts& each : sizes) {
    for (size_t i = 0; i < summed_.size(); ++i) {
      const at::Tensor gradient = Lends() ? parameters_.loans().at(summed_[i]).gradient
                                          : summed_[i]->In(parameters_.gradients());
      pieces.push_back(gradient.view(-1).narrow(0, taken[i], each[i]));
      taken[i] += each[i];
    }
    pieces.push_back(pieces.back().new_zeros({width - c10::sum_integers(each)}));
  }
  sum_ = wire.StartScatter(at::cat(pieces).view({std::ssize(sizes), width}));
}

void ShardedSublayers::FinishSums(GradientWire& wire) {
  if (summed_.empty()) return;
  const at::Tensor sum = wire.FinishScatter(std::exchange(sum_, {}));
  int64_t first = 0;
  for (const ParameterInfo* info : std::exchange(summed_, {})) {
    if (!Lends()) info->In(parameters_.gradients()).zero_();
    const at::Tensor owned = info->In(parameters_.gradients(), info->owned);
    owned.add_(sum.narrow(0, first, owned.numel()).view(owned.sizes()));
    first += owned.numel();
  }
}

}  // namespace muster

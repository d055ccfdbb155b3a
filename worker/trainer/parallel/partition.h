// Which part of each parameter each rank has. Every rank can work that out for every other.
#pragma once

#include <vector>

#include "common/job/parallelism.h"
#include "worker/trainer/layers/model.h"

namespace muster {

class Partition {
 public:
  Partition() = default;
  // `cuts` has each stage's first sublayer, then the number of sublayers.
  Partition(const Model& model, std::vector<int64_t> cuts, bool by_parcel);

  Extent SublayersOf(const MeshCoordinate& coordinate) const {
    return {cuts_[coordinate.stage()], cuts_[coordinate.stage() + 1]};
  }
  // Those that read the embedding, or have the head. In order.
  const std::vector<int>& vocabulary_stages() const { return vocabulary_stages_; }
  // Those that have a copy of the embedding. In order.
  const std::vector<int>& embedding_stages() const { return embedding_stages_; }

  // What a rank computes with.
  Box Used(const ParameterInfo& info, const MeshCoordinate& coordinate) const;
  // What it updates.
  Box Owned(const ParameterInfo& info, const MeshCoordinate& coordinate) const;
  // What it keeps between passes.
  Box Held(const ParameterInfo& info, const MeshCoordinate& coordinate) const {
    return coordinate.shard() == Sharding::kAll ? Owned(info, coordinate) : Used(info, coordinate);
  }
  // What it answers for, in a norm, a checkpoint or an export. The shares cover a parameter once.
  Box Share(const ParameterInfo& info, const MeshCoordinate& coordinate) const;

  // Whether every tensor rank has all of it.
  static bool IsReplicated(const ParameterInfo& info) {
    return !info.IsOfVocabulary() && info.units == std::array<int64_t, 2>{};
  }

 private:
  std::vector<int64_t> cuts_;
  bool by_parcel_ = false;
  std::vector<int> vocabulary_stages_;
  std::vector<int> embedding_stages_;
};

}  // namespace muster

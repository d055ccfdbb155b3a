// Which part of each parameter each rank has. Every rank can work that out for every other.
#pragma once

#include <vector>

#include "common/job/parallelism.h"
#include "worker/trainer/layers/model.h"

namespace muster {

class Partition {
 public:
  Partition() = default;
  // `cuts` has each segment's first stage, then the number of stages.
  Partition(const Model& model, std::vector<int64_t> cuts);

  Extent StagesOf(const Seat& seat) const {
    return {cuts_[seat.segment()], cuts_[seat.segment() + 1]};
  }
  // Those that read the embedding, or have the head. In order.
  const std::vector<int>& vocabulary_segments() const { return vocabulary_segments_; }
  // Those that have a copy of the embedding. In order.
  const std::vector<int>& embedding_segments() const { return embedding_segments_; }

  // What a rank computes with.
  Box Used(const ParameterInfo& info, const Seat& seat) const;
  // What it updates.
  Box Owned(const ParameterInfo& info, const Seat& seat) const;
  // What it keeps between passes.
  Box Held(const ParameterInfo& info, const Seat& seat) const {
    return seat.shard() == Sharding::kAll ? Owned(info, seat) : Used(info, seat);
  }
  // What it answers for, in a norm, a checkpoint or an export. The shares cover a parameter once.
  Box Share(const ParameterInfo& info, const Seat& seat) const;

  // Whether every lane has all of it.
  static bool SpansLanes(const ParameterInfo& info) {
    return !info.IsOfVocabulary() && info.units == std::array<int64_t, 2>{};
  }

 private:
  std::vector<int64_t> cuts_;
  std::vector<int> vocabulary_segments_;
  std::vector<int> embedding_segments_;
};

}  // namespace muster

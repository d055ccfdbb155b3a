#pragma once

#include <vector>

#include "worker/trainer/parallel/rank_place.h"

namespace muster {

// Gives each rank the whole step's gradients of what it owns. Between replicas they leave as the
// backward pass completes them, in buckets whose contents and order depend on the model and the
// layout alone, which keeps the order of additions fixed.
class GradientSum {
 public:
  // `format` and `key` are GradientWire's. Of a sparse parameter only the rows of `tokens` do,
  // which must be the same on every rank: the distinct tokens of the whole step.
  GradientSum(RankPlace& place, const Model& model, std::vector<int64_t> tokens,
              GradientFormat format, uint64_t key);

  // As RunBatches' on_gradients.
  void Advance(int64_t sublayer, bool last_batch);
  // Sends whatever is left, and waits for all.
  void Finish();
  // Afterwards: the sum of squares of this rank's share. The ranks' shares add up to the whole.
  double ShareOfSquaredNorm() const;
  // As Update's.
  const at::Tensor& used_rows() const { return used_rows_; }

 private:
  struct Bucket {
    Extent extent;
    int64_t sublayer = 0;  // It is complete once this one is.
  };

  void Plan(Extent extent, int64_t sublayer);
  void SendBucketsFrom(int64_t sublayer);
  // Those of the step's tokens that are among `rows`, as rows of what is held.
  at::Tensor UsedAmong(const ParameterInfo& info, Extent rows) const;
  void SumEmbedding(GradientWire& wire) const;
  void SumAcrossTensorRanks() const;

  const Mesh& mesh_;
  const Partition& partition_;
  ShardedSublayers* sharded_;
  const Parameters& parameters_;
  std::vector<int64_t> tokens_;
  GradientWire wire_;
  const ParameterInfo* embedding_ = nullptr;  // If this rank has some of it, and it trains.
  at::Tensor used_rows_;
  std::vector<Bucket> buckets_;
  std::vector<GradientWire::Sum> sent_;  // A bucket each.
};

}  // namespace muster

#pragma once

#include <vector>

#include "worker/trainer/parallel/gradient_buckets.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/parallel/step_sum.h"

namespace muster {

// Adds the ranks' gradients as floating-point numbers, in any layout.
class GradientSum final : public StepSum {
 public:
  // `format` and `key` are GradientWire's. Of a sparse parameter only the rows of `tokens` travel,
  // which must be the same on every rank: the distinct tokens of the whole step.
  GradientSum(RankPlace& place, const Model& model, std::vector<int64_t> tokens,
              GradientFormat format, uint64_t key);

  void Advance(int64_t sublayer, bool last_batch) override;
  void Finish() override;
  double ShareOfSquaredNorm() const override;
  const at::Tensor& used_rows() const override { return used_rows_; }

 private:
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
  GradientBuckets buckets_{wire_, parameters_.gradients()};
};

}  // namespace muster

#pragma once

#include <span>
#include <vector>

#include "worker/trainer/parallel/gradient_buckets.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/parallel/step_sum.h"
#include "worker/trainer/parallel/sum_scales.h"
#include "worker/trainer/parallel/vocabulary_blocks.h"

namespace muster {

// A step as this rank works on it. All ranks make a pass for each round.
struct ParcelStep {
  struct Round {
    std::vector<int64_t> starts;  // Each parcel's first example, in this rank's batch.
    HeadShares head;              // Its blocks are the same in every round.
  };

  std::vector<Round> rounds;
  int64_t terms = 0;        // The most that any sum of a layer has, over all ranks.
  double head_seconds = 0;  // The sum sets this: how long the head kept this rank busy.
};

// Adds gradients to the same bits on any ranks: the layers' as parcel_gradients.h tells, and the
// vocabulary's as parcel_vocabulary.h does. The place must be `by_parcel`.
class ParcelSum final : public StepSum {
 public:
  // There is a batch for each round. `tokens` is as in GradientSum. Finish checks the scales. All
  // that it is given by reference must outlive it.
  ParcelSum(RankPlace& place, const Model& model, ParcelStep& step, std::span<const Batch> batches,
            std::span<const int64_t> tokens, SumScales& scales);

  void Advance(int64_t sublayer, bool last_batch) override;
  void Finish() override;
  double ShareOfSquaredNorm() const override { return group_.rank() == 0 ? squared_norm_ : 0; }
  const at::Tensor& used_rows() const override { return used_rows_; }

 private:
  void BeginRound();
  void SendHeadRows();
  void GatherEmbedded();
  // The runs of the gradient whose squares are summed apart. Undefined where another rank does it.
  std::vector<at::Tensor> PiecesOfNorm() const;
  void CheckAndMeasure();
  Extent BlocksOf(int rank) const;

  Group& group_;
  bool sharded_;
  const Model& model_;
  const Parameters& parameters_ = model_.parameters;
  ParcelStep& step_;
  std::span<const Batch> batches_;
  SumScales& scales_;
  VocabularyPass& pass_;
  VocabularyBlocks blocks_{model_.vocabulary.size, /*by_parcel=*/true};
  ParcelGradients gradients_;
  GradientWire wire_{group_, GradientFormat::kFp32, 0};
  GradientBuckets buckets_{wire_, gradients_.integers()};
  size_t round_ = 0;
  const ParameterInfo* embedding_ = nullptr;  // These two are null unless they train.
  const ParameterInfo* head_ = nullptr;
  std::vector<Group::Transfer> head_rows_;
  std::vector<int64_t> used_;  // The step's tokens that this rank has rows for,
  at::Tensor used_rows_;       // and those rows.
  // Their gradients. Each stack has its own, or the order of additions would follow the rounds.
  std::vector<at::Tensor> embedded_;
  double squared_norm_ = 0;
};

}  // namespace muster

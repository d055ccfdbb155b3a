// The cost of one stage of a layout, on the largest of its tensor ranks. Sizes are in bytes.
#pragma once

#include <map>
#include <span>

#include "common/plan/estimate.h"

namespace muster {

// A step, as ShareOut divides it.
struct StepLoad {
  std::vector<TokenLoad> batches;  // Of all replicas.
  TokenLoad whole;
  TokenLoad busiest;  // Of the replica with the most tokens.
  double rounds = 0;  // The most micro-batches that a replica has.
};

class StageCost {
 public:
  struct Traffic {
    double blocking = 0;    // The passes wait for it.
    double background = 0;  // It travels while they go on.
    double messages = 0;
  };

  // Its arguments must outlive it. `shapes` is from ShapesOf, and `cuts` from CutPipeline.
  StageCost(const PlannedJob& job, const Hardware& hardware, const MeshCoordinate& coordinate,
            std::span<const SublayerShape> shapes, const std::vector<int64_t>& cuts);

  // Weights, gradients and the optimiser, on the device.
  double State(bool only_certain) const;
  double HostMemory() const;
  // The rank's share of a checkpoint or a snapshot.
  double Share() const;
  // What micro-batches keep for their backward passes.
  double Kept(const StepLoad& step) const;
  // All that comes and goes beside that.
  double Scratch(const StepLoad& step) const;

  Traffic Sent(const StepLoad& step) const;
  double PassSeconds(const StepLoad& step) const;
  // The part of that during which the gradients can travel.
  double OverlapSeconds(const StepLoad& step) const;
  double UpdateSeconds() const;

 private:
  // In elements.
  struct Weights {
    double trained = 0;
    double fixed = 0;
    double nf4 = 0;  // Those of the fixed that are in four bits.
    double all() const { return trained + fixed; }
  };

  Weights WeightsOf(const SublayerShape& sublayer) const;
  double SavedBy(const SublayerShape& sublayer, const TokenLoad& load) const;
  double FlowInto(int64_t sublayer, const TokenLoad& load) const;
  // What is left to a rank of something that is sharded from this level on.
  double ShareFrom(Sharding level) const {
    return coordinate_.shard() >= level ? 1 / replicas_ : 1;
  }
  double Updated() const;
  double ProductsInLayers(const StepLoad& step) const;
  // Those whose logits this rank takes part in.
  double HeadTokens(const StepLoad& step) const {
    return coordinate_.InLockstep() ? step.whole.target : step.busiest.target;
  }
  bool KeepsBest() const {
    return job_.settings.data.validates && job_.settings.validation.examples > 0;
  }
  // The most tokens whose logits the head holds at once.
  double ChunkTokens() const;

  const PlannedJob& job_;
  const Hardware& hardware_;
  MeshCoordinate coordinate_;
  std::span<const SublayerShape> shapes_;  // Of the whole model.
  int64_t first_;
  int64_t end_;
  std::map<SublayerShape, double> sublayers_;  // How many of each.
  double replicas_;
  double width_;
  double element_ = 4;  // The size of a weight.
  double moments_ = 0;  // For each weight that trains.
  bool trains_;
  bool has_head_;
  bool trains_vocabulary_ = false;
  Weights layers_;
  double vocabulary_rows_;
  double embedding_ = 0;  // With the head, if that is tied.
  double head_ = 0;
};

}  // namespace muster

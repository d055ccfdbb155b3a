// How a step's work is shared out. The trainer does it by these rules, and the plan predicts by
// them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/json.h"
#include "common/job/settings.h"
#include "common/plan/model_shape.h"
#include "proto/job.pb.h"

namespace muster {

// A sample of a job's steps.
struct Workload {
  struct Example {
    int64_t source = 0;  // In tokens.
    int64_t target = 0;
  };

  std::vector<std::vector<Example>> steps;
  int64_t step_rows = 0;  // The distinct tokens in a step,
  int64_t job_rows = 0;   // and in all steps.
  bool measured = false;
  int64_t total_steps = 0;  // Of the whole job; 0 if that is unknown.

  // With every example as long as the job allows.
  static Workload AtItsLimits(const JobSettings& settings, const TransformerSpec& model);
  static Workload FromJson(const Json& json);
  Json ToJson() const;
};

// The sums, over some examples, that their cost depends on.
struct TokenLoad {
  double source = 0;  // The encoder's tokens,
  double decoder = 0;
  double target = 0;        // and those that have a label.
  double source_pairs = 0;  // Of a query and a key.
  double decoder_pairs = 0;
  double cross_pairs = 0;

  void Add(Workload::Example example, const TransformerSpec& model);
  double TokensIn(const SublayerShape& sublayer) const {
    return sublayer.in_encoder ? source : decoder;
  }
  double PairsIn(const SublayerShape& sublayer) const;
  // Multiplications of the forward pass.
  double ProductsIn(const SublayerShape& sublayer) const;
  double ProductsInHead(const TransformerSpec& model) const;
};

// Gives each of those places in `tokens`, in turn, to the part that has the fewest tokens so far.
std::vector<std::vector<size_t>> SplitEvenly(std::span<const int64_t> tokens,
                                             std::span<const size_t> places, int64_t count);

// Each replica's micro-batches, as places in `tokens`, which has the longest example first.
// Replicas get about equally many tokens; one may get nothing.
using Shares = std::vector<std::vector<std::vector<size_t>>>;
Shares ShareOut(std::span<const int64_t> tokens, const MeshCoordinate& coordinate,
                int64_t micro_batch_tokens);

// Where each stage of a pipeline starts among the sublayers, then their number. Stages cost about
// the same, with the head on the last.
std::vector<int64_t> CutPipeline(const TransformerSpec& model, const Workload& workload,
                                 int stages);

}  // namespace muster

#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "common/plan/workload.h"
#include "worker/trainer/data/dataset.h"

namespace muster {

// Names each step's examples from the data, the seed and the step number alone. An epoch is a new
// shuffle of as many examples as the training set has, each counted by its weight, and its last
// step may be short. With no temperature and no weights that is each of them once. With
// train.batch_tokens an epoch is cut into steps of about equal tokens. The dataset must outlive it.
// For one thread.
class StepPlan {
 public:
  StepPlan() = default;
  StepPlan(const Dataset& dataset, const DataSettings& data, const TrainSettings& train);

  int64_t total_steps() const { return total_steps_; }
  // Steps count from 1.
  std::vector<ExampleId> ExamplesOf(int64_t step) const;
  double EpochsAfter(int64_t step) const;

 private:
  // The examples of one language and one weight.
  struct Stratum {
    std::vector<ExampleId> examples;
    int64_t quota = 0;  // In each epoch.
  };

  void ShareByWeight(double temperature);
  std::vector<ExampleId> Draw(int64_t epoch) const;
  int64_t TokensPerEpoch() const;
  void Order(int64_t epoch) const;
  int64_t StepsToReach(int64_t tokens) const;

  const Dataset* dataset_ = nullptr;
  int64_t seed_ = 0;
  int64_t batch_size_ = 0;  // 0 if steps are measured in tokens.
  int64_t steps_per_epoch_ = 1;
  int64_t total_steps_ = 0;
  int64_t epoch_examples_ = 0;
  std::vector<Stratum> strata_;  // Empty with no temperature and no weights.
  // The epoch that was last asked for, which saves shuffling it again.
  mutable int64_t ordered_epoch_ = -1;
  mutable std::vector<ExampleId> order_;
  mutable std::vector<int64_t> starts_;  // Of its steps, and its end, if they are in tokens.
};

using MicroBatch = std::vector<ExampleId>;

// The examples in the order in which they are shared out, and the tokens of each.
std::pair<std::vector<ExampleId>, std::vector<int64_t>> LongestFirst(
    const ExampleStore& store, std::span<const ExampleId> examples);

// The work of a coordinate's replica, as ShareOut gives it. That may be nothing.
std::vector<MicroBatch> ShareOf(const ExampleStore& store, std::span<const ExampleId> examples,
                                const MeshCoordinate& coordinate, int64_t token_limit);

// From the job's first steps; or, if it doesn't train, its first test examples. Counting `job_rows`
// reads all the data, and without that it is `step_rows`.
Workload MeasureWorkload(const JobSettings& settings, const Dataset& dataset, const StepPlan& plan,
                         bool count_job_rows);

}  // namespace muster

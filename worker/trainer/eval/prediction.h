#pragma once

#include <string>
#include <vector>

#include "worker/trainer/eval/search.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {

// Generates for the test set, or finds its likelihoods. The batches depend on the job alone, so no
// number of ranks, and no failure, changes a prediction. `found` is those that are done.
class Predictor {
 public:
  // Both must outlive it.
  Predictor(const PreparedJob& job, const Model& model);

  bool Done(const v1::Predictions& found) const {
    return found.batches_size() == std::ssize(batches_);
  }
  // "generating: 48 of 200 examples".
  std::string Describe(const v1::Predictions& found) const;
  // Each replica takes one of the next batches, and every rank gets them all.
  v1::Predictions RunRound(const RankPlace& place, const v1::Predictions& found,
                           const Pulse& pulse) const;
  // Once done: fills in `test` and `outputs`, unless there is no test set.
  void Report(const v1::Predictions& found, const BlobStore& store, v1::Result& result) const;

 private:
  v1::Predictions::Batch Predict(const std::vector<int>& places, const Pulse& pulse) const;
  void Generate(const std::vector<int>& places, const Pulse& pulse,
                v1::Predictions::Batch& batch) const;
  void Weigh(const MicroBatch& examples, const Pulse& pulse, v1::Predictions::Batch& batch) const;

  const PreparedJob& job_;
  const Model& model_;
  std::vector<ExampleId> examples_;
  TestKind kind_ = TestKind::kGeneration;
  std::vector<std::vector<int>> batches_;  // Of places in `examples_`.
};

}  // namespace muster

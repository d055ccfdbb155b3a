#pragma once

#include <string>
#include <vector>

#include "worker/trainer/eval/search.h"
#include "worker/trainer/eval/test_report.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {

// Generates for some examples, or finds their likelihoods. The batches depend on the job alone, so
// no number of ranks, and no failure, changes a prediction. `found` is those that are done.
class Predictor {
 public:
  // The job and the model must outlive it, and the weights be the same in every round.
  Predictor(const PreparedJob& job, const Model& model, std::vector<ExampleId> examples);

  bool Done(const v1::Predictions& found) const {
    return found.batches_size() == std::ssize(batches_);
  }
  // "generating: 48 of 200 examples".
  std::string Describe(const v1::Predictions& found) const;
  // Each replica takes one of the next batches, and every rank gets them all.
  v1::Predictions RunRound(const RankPlace& place, const v1::Predictions& found,
                           const Pulse& pulse) const;
  // All the rounds, for work that is short enough to be done again after a failure.
  v1::Predictions Run(const RankPlace& place, const Pulse& pulse) const;

  bool empty() const { return examples_.empty(); }
  // Once done, unless it is empty. `write` is as TestReport takes it.
  TestReport Report(const v1::Predictions& found,
                    const std::function<void(std::string_view)>& write) const;

 private:
  Parameters::InInt8 AsInGeneration() const {
    return {model_.parameters, job_.settings.generation.int8 ? &int8_ : nullptr};
  }
  v1::Predictions::Batch Predict(const std::vector<int>& places, const Pulse& pulse) const;
  void Generate(const std::vector<int>& places, const Pulse& pulse,
                v1::Predictions::Batch& batch) const;
  void AddLogProbabilities(const MicroBatch& examples, const Pulse& pulse,
                           v1::Predictions::Batch& batch) const;
  void Weigh(const MicroBatch& examples, const Pulse& pulse, v1::Predictions::Batch& batch) const;

  const PreparedJob& job_;
  const Model& model_;
  std::vector<ExampleId> examples_;
  TestKind kind_ = TestKind::kGeneration;
  std::vector<std::vector<int>> batches_;  // Of places in `examples_`.
  mutable Parameters::Int8Copies int8_;
};

}  // namespace muster

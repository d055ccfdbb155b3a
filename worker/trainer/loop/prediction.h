#pragma once

#include <string>
#include <vector>

#include "worker/trainer/eval/search.h"
#include "worker/trainer/loop/step.h"

namespace muster {

enum class TestKind : uint8_t { kGeneration, kDocuments, kChoices };
TestKind TestKindOf(const ExampleRecord& record);

SearchOptions SearchOptionsOf(const GenerationSettings& generation, int32_t end_token);

// Generates for the test set, or finds its likelihoods, with the kept weights. The batches depend
// on the job alone, so no number of ranks, and no failure, changes a prediction.
class Predictor {
 public:
  // `weights` are the kept ones, on the device.
  Predictor(Replica& replica, at::Tensor weights);

  bool Done() const { return replica_.findings.predictions.batches_size() == std::ssize(batches_); }
  // "generating: 48 of 200 examples".
  std::string Describe() const;
  // Each replica takes one batch, and all get every result. Returns the ranks' pooled vote.
  SaveVote RunRound(Group& group, SaveVote vote, const Pulse& pulse);
  // Once done: fills in `test` and `outputs`, unless there is no test set.
  void Report(const BlobStore& store, v1::Result& result) const;

 private:
  v1::Predictions::Batch Predict(const std::vector<int>& places, const Pulse& pulse) const;
  void Generate(const std::vector<int>& places, const Pulse& pulse,
                v1::Predictions::Batch& batch) const;
  void Weigh(const MicroBatch& examples, const Pulse& pulse, v1::Predictions::Batch& batch) const;

  Replica& replica_;
  std::vector<ExampleId> examples_;
  TestKind kind_ = TestKind::kGeneration;
  std::vector<std::vector<int>> batches_;  // Of places in `examples_`.
  at::Tensor weights_;
};

}  // namespace muster

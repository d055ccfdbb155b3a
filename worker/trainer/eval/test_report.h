#pragma once

#include <functional>
#include <span>

#include "common/scores/scores.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {

// Makes the rows of predictions.jsonl, and adds up what they come to. The job must outlive it.
class TestReport {
 public:
  // Gives `write` each row, with its line break. `found` has a sequence for each of `examples`,
  // which are in the files' order and not empty.
  TestReport(const PreparedJob& job, std::span<const ExampleId> examples,
             std::span<const v1::Predictions::Sequence* const> found,
             const std::function<void(std::string_view)>& write);

  // Null for documents, and in a job that only generates.
  const Scorer* scorer() const;
  // Without its scores. `predictions` has the batches that `found` came from.
  v1::TestResult Result(const v1::Predictions& predictions) const;
  // Empty if the predictions show nothing amiss.
  std::string Warning() const;

 private:
  Json AddText(ExampleId id, const v1::Predictions::Sequence& found);
  Json AddQuestion(ExampleId id, const v1::Predictions::Sequence& found);
  Json AddDocument(ExampleId id, const v1::Predictions::Sequence& found);
  ScoreLabels LabelsOf(ExampleId id) const;
  void AddOrigin(ExampleId id, Json& row) const;

  const PreparedJob& job_;
  const ExampleStore& data_ = job_.dataset.examples;
  std::vector<int32_t> sentinels_;  // In the model's ids.
  TestKind kind_;
  TextScorer texts_;
  ChoiceScorer choices_;
  v1::TestResult test_;
  double loss_ = 0;
  int64_t tokens_ = 0;
  double bytes_ = 0;
  int64_t with_sentinels_ = 0;
};

}  // namespace muster

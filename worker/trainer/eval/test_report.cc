#include "worker/trainer/eval/test_report.h"

#include <algorithm>

#include "common/records/records.h"
#include "worker/trainer/eval/validation.h"
#include "worker/trainer/scores/scores.h"

namespace muster {
namespace {

void AddScores(const Json& scores, v1::TestResult& test) {
  for (const auto& [metric, interval] : scores.at("intervals").items()) {
    v1::Score& score = *test.add_scores();
    score.set_metric(metric);
    score.set_value(scores.at(metric));
    score.set_low(interval.at(0));
    score.set_high(interval.at(1));
  }
}

void AddTimes(const v1::Predictions& predictions, v1::TestResult& test) {
  std::vector<double> latencies;
  for (const v1::Predictions::Batch& batch : predictions.batches()) {
    latencies.insert(latencies.end(), batch.sequences_size(), batch.seconds());
    test.set_seconds(test.seconds() + batch.wall_seconds());
  }
  std::ranges::sort(latencies);
  test.set_median_latency_seconds(latencies[latencies.size() / 2]);
  test.set_p95_latency_seconds(latencies[latencies.size() * 95 / 100]);
}

// Makes the rows of predictions.jsonl, and adds up what they come to.
class TestRows {
 public:
  TestRows(const PreparedJob& job, const v1::Predictions& predictions)
      : job_(job), data_(job.dataset.examples), texts_(job.settings.scores_nfc) {
    for (const auto& batch : predictions.batches()) loss_ += batch.loss();
  }

  Json Add(ExampleId id, const v1::Predictions::Sequence& found) {
    kind_ = TestKindOf(data_.Record(id));
    Json row = kind_ == TestKind::kGeneration ? AddText(id, found)
               : kind_ == TestKind::kChoices  ? AddQuestion(id, found)
                                              : AddDocument(id, found);
    if (!data_.Language(id).empty()) row["language"] = data_.Language(id);
    if (!data_.Task(id).empty()) row["task"] = data_.Task(id);
    bytes_ += job_.TargetBytes(id);
    return row;
  }

  void SetLoss(v1::TestResult& test) const {
    test.set_loss(loss_ / static_cast<double>(tokens_));
    if (const auto bits = BitsPerByte(loss_, bytes_)) test.set_bits_per_byte(*bits);
  }

  // Null for documents, which have only their loss.
  Json Scores() const {
    if (kind_ == TestKind::kDocuments) return nullptr;
    return kind_ == TestKind::kChoices ? choices_.ToJson() : texts_.ToJson();
  }

 private:
  Json AddText(ExampleId id, const v1::Predictions::Sequence& found) {
    const std::string prediction = job_.Decode(found.tokens());
    std::string reference(data_.TargetText(id));
    if (job_.prompting) reference = job_.prompting->Comparable(std::move(reference));
    const bool scored = job_.settings.data.needs_targets;
    Json row = {{"source", data_.SourceText(id)}, {"prediction", prediction}};
    if (scored || !reference.empty()) row["reference"] = reference;
    if (scored) texts_.Add(prediction, {reference}, data_.Language(id), data_.Task(id));
    tokens_ += std::ssize(data_.Target(id));
    return row;
  }

  Json AddQuestion(ExampleId id, const v1::Predictions::Sequence& found) {
    const Question choices = data_.QuestionOf(id);
    const std::vector<double> losses(found.losses().begin(), found.losses().end());
    const size_t picked =
        choices_.Add(choices.texts, losses, choices.answer, data_.Language(id), data_.Task(id));
    loss_ += losses[choices.answer];
    tokens_ += std::ssize(choices.tokens[choices.answer]);
    return {{"source", data_.SourceText(id)},
            {"prediction", choices.texts[picked]},
            {"reference", choices.texts[choices.answer]},
            {"choices", choices.texts},
            {"losses", losses}};
  }

  Json AddDocument(ExampleId id, const v1::Predictions::Sequence& found) {
    loss_ += found.losses(0);
    tokens_ += std::ssize(data_.Target(id));
    return {{"text", data_.TargetText(id)},
            {"loss", found.losses(0)},
            {"tokens", data_.Target(id).size()}};
  }

  const PreparedJob& job_;
  const ExampleStore& data_;
  TestKind kind_ = TestKind::kGeneration;
  Scorer texts_;
  ChoiceScorer choices_;
  double loss_ = 0;
  int64_t tokens_ = 0;
  double bytes_ = 0;
};

}  // namespace

void ReportTest(const PreparedJob& job, const v1::Predictions& predictions,
                std::span<const TestedExample> tested, const BlobStore& store, v1::Result& result) {
  v1::TestResult& test = *result.mutable_test();
  TestRows rows(job, predictions);
  BlobWriter writer(store);
  Sha256 identity;
  for (const auto& [id, found] : tested) {
    writer.Write(rows.Add(id, *found).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
    // Documents are the same however a tokenizer cuts them.
    if (const ExampleRecord& record = job.dataset.examples.Record(id);
        !record.Is(ExampleRecord::kContinued))
      identity.Update(std::format("{}\n", record.hash));
    test.set_tokens(test.tokens() + found->tokens_size());
  }
  test.set_examples(std::ssize(tested));
  test.set_sha256(identity.Finish());
  AddTimes(predictions, test);
  *result.add_outputs() = MakeFile(kPredictionsFile, writer.Commit());
  if (!job.settings.data.needs_targets) return;
  rows.SetLoss(test);
  const Json scores = rows.Scores();
  if (scores.is_null()) return;
  AddScores(scores, test);
  *result.add_outputs() = MakeFile(kScoresFile, store.Add(PrettyJson(scores)));
}

}  // namespace muster

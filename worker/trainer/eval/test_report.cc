#include "worker/trainer/eval/test_report.h"

#include <algorithm>

#include "common/base/sha256.h"
#include "worker/trainer/eval/validation.h"

namespace muster {
namespace {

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

}  // namespace

TestReport::TestReport(const PreparedJob& job, std::span<const ExampleId> examples,
                       std::span<const v1::Predictions::Sequence* const> found,
                       const std::function<void(std::string_view)>& write)
    : job_(job),
      sentinels_(job.kept_ids.empty() ? job.tokenizer->Sentinels() : std::vector<int32_t>()),
      kind_(TestKindOf(data_.Record(examples[0]))),
      texts_(job.settings.scores.form, job.score_pieces) {
  Sha256 identity;
  for (size_t i = 0; i < examples.size(); ++i) {
    const ExampleId id = examples[i];
    Json row = kind_ == TestKind::kGeneration ? AddText(id, *found[i])
               : kind_ == TestKind::kChoices  ? AddQuestion(id, *found[i])
                                              : AddDocument(id, *found[i]);
    AddOrigin(id, row);
    write(row.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
    bytes_ += job.TargetBytes(id);
    // Documents are the same however a tokenizer cuts them.
    if (const ExampleRecord& record = data_.Record(id); !record.Is(ExampleRecord::kContinued))
      identity.Update(std::format("{}\n", record.hash));
    test_.set_tokens(test_.tokens() + found[i]->tokens_size());
  }
  test_.set_examples(std::ssize(examples));
  test_.set_sha256(identity.Finish());
}

const Scorer* TestReport::scorer() const {
  if (kind_ == TestKind::kDocuments || !job_.settings.data.needs_targets) return nullptr;
  return kind_ == TestKind::kChoices ? static_cast<const Scorer*>(&choices_) : &texts_;
}

v1::TestResult TestReport::Result(const v1::Predictions& predictions) const {
  v1::TestResult test = test_;
  AddTimes(predictions, test);
  if (!job_.settings.data.needs_targets) return test;
  double loss = loss_;
  for (const auto& batch : predictions.batches()) loss += batch.loss();
  test.set_loss(loss / static_cast<double>(tokens_));
  if (const auto bits = BitsPerByte(loss, bytes_)) test.set_bits_per_byte(*bits);
  return test;
}

std::string TestReport::Warning() const {
  if (with_sentinels_ == 0) return "";
  return std::format(
      "{} of the {} predictions have a sentinel such as <extra_id_0>, so the model still fills in "
      "spans as it was pretrained to, and its scores say little; train it for longer, or at a "
      "higher "
      "learning rate",
      with_sentinels_, test_.examples());
}

ScoreLabels TestReport::LabelsOf(ExampleId id) const {
  return {data_.Language(id), data_.Task(id), data_.DirectionOf(id), data_.OriginOf(id).corpus};
}

void TestReport::AddOrigin(ExampleId id, Json& row) const {
  const auto [language, task, direction, test_set] = LabelsOf(id);
  const auto [from, to] = LanguagePair::Named(direction);
  for (const auto& [key, text] :
       {std::pair("language", language), std::pair("task", task),
        std::pair("source_language", from), std::pair("target_language", to),
        std::pair("test_set", test_set)}) {
    if (!text.empty()) row[key] = text;
  }
  row["file"] = data_.OriginOf(id).file;
  row["line"] = data_.Record(id).line;
  if (const Json notes = data_.NotesOn(id); notes.contains("id")) row["id"] = notes["id"];
}

Json TestReport::AddText(ExampleId id, const v1::Predictions::Sequence& found) {
  const std::string prediction = job_.Decode(found.tokens());
  std::vector<std::string> references =
      data_.NotesOn(id).value("references", std::vector<std::string>());
  references.emplace(references.begin(), data_.TargetText(id));
  for (std::string& reference : references) {
    if (job_.prompting) reference = job_.prompting->Comparable(std::move(reference));
  }
  const bool scored = job_.settings.data.needs_targets;
  Json row = {{"source", data_.SourceText(id)}, {"prediction", prediction}};
  if (scored || !references[0].empty()) row["reference"] = references[0];
  if (references.size() > 1) row["references"] = references;
  if (const uint32_t prefix = data_.Record(id).prefix_bytes; prefix > 0)
    row["input"] = data_.SourceText(id).substr(prefix);
  // The first release didn't save it with the predictions that it had finished.
  row["log_probability"] = found.losses().empty() ? Json() : Json(-found.losses(0));
  if (scored) texts_.Add(prediction, references, LabelsOf(id));
  tokens_ += std::ssize(data_.Target(id));
  const auto has_sentinel = [&](const auto& tokens) {
    return std::ranges::find_first_of(tokens, sentinels_) != tokens.end();
  };
  if ((has_sentinel(found.tokens()) || prediction.find("<extra_id_") != prediction.npos) &&
      !has_sentinel(data_.Source(id)) && !has_sentinel(data_.Target(id)))
    ++with_sentinels_;
  return row;
}

Json TestReport::AddQuestion(ExampleId id, const v1::Predictions::Sequence& found) {
  const Question choices = data_.QuestionOf(id);
  const std::vector<double> losses(found.losses().begin(), found.losses().end());
  const size_t picked = choices_.Add(choices.texts, losses, choices.answer, LabelsOf(id));
  loss_ += losses[choices.answer];
  tokens_ += std::ssize(choices.tokens[choices.answer]);
  return {{"source", data_.SourceText(id)},
          {"prediction", choices.texts[picked]},
          {"reference", choices.texts[choices.answer]},
          {"choices", choices.texts},
          {"losses", losses},
          {"log_probability", -losses[picked]}};
}

Json TestReport::AddDocument(ExampleId id, const v1::Predictions::Sequence& found) {
  loss_ += found.losses(0);
  tokens_ += std::ssize(data_.Target(id));
  return {{"text", data_.TargetText(id)},
          {"loss", found.losses(0)},
          {"tokens", data_.Target(id).size()}};
}

}  // namespace muster

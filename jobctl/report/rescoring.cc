#include "jobctl/report/rescoring.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/job/settings.h"
#include "common/records/records.h"

namespace muster {
namespace {

ScoreLabels LabelsOfRow(const Json& row) {
  const bool has_direction = row.contains("source_language") || row.contains("target_language");
  return {row.value("language", ""), row.value("task", ""),
          has_direction
              ? row.value("source_language", "?") + "->" + row.value("target_language", "?")
              : "",
          row.value("test_set", "")};
}

PieceSplitter SplitterOf(const Client& client, const v1::Job& job) {
  if (!job.inputs().has_score_tokenizer()) return {};
  const v1::File& file = job.inputs().score_tokenizer();
  const TemporaryFolder scratch;
  const BlobStore store(scratch.path() / "blobs");
  client.Download(file.blob(), store, [](uint64_t) {});
  return LoadPieceSplitter({file.name(), store.PathOf(file.blob())});
}

}  // namespace

Rescored Rescore(const Client& client, const v1::Job& job) {
  auto texts =
      std::make_unique<TextScorer>(SettingsOf(job.spec()).scores.form, SplitterOf(client, job));
  auto questions = std::make_unique<ChoiceScorer>();
  Rescored rescored;
  for (const std::string& line : Split(client.ReadOutput(job, kPredictionsFile), "\n")) {
    const Json row = ParseJson(line, kPredictionsFile);
    const std::string& reference = rescored.references.emplace_back(row.at("reference"));
    if (row.contains("choices")) {
      const std::vector<std::string> choices = row["choices"];
      questions->Add(choices, row.at("losses").get<std::vector<double>>(),
                     std::ranges::find(choices, reference) - choices.begin(), LabelsOfRow(row));
    } else {
      texts->Add(row.at("prediction"), row.value("references", std::vector{reference}),
                 LabelsOfRow(row));
    }
  }
  rescored.scorer = std::move(texts);
  if (!questions->labels().empty()) rescored.scorer = std::move(questions);
  return rescored;
}

}  // namespace muster

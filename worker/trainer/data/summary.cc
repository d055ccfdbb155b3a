#include "worker/trainer/data/summary.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"

namespace muster {
namespace {

std::string Percent(int64_t part, int64_t whole) {
  const double percent = 100.0 * static_cast<double>(part) / static_cast<double>(whole);
  return percent < 1 ? "under 1%" : std::format("{:.0f}%", percent);
}

void WarnOfUnknownTokens(DataSummary& summary) {
  std::vector<std::pair<double, std::string>> worst;
  for (const auto& [name, language] : summary.languages) {
    if (language.unknown_tokens * 100 <= language.tokens) continue;
    worst.emplace_back(
        static_cast<double>(language.unknown_tokens) / static_cast<double>(language.tokens),
        Percent(language.unknown_tokens, language.tokens) + (name.empty() ? "" : " in " + name));
  }
  if (worst.empty()) return;
  std::ranges::sort(worst, std::greater());
  std::vector<std::string> shares;
  for (size_t i = 0; i < std::min<size_t>(worst.size(), 12); ++i) shares.push_back(worst[i].second);
  if (worst.size() > shares.size())
    shares.push_back(std::format("and {} more", worst.size() - shares.size()));
  summary.warnings.push_back(
      std::format("tokens are unknown to this model's tokenizer: {}; set model.add_characters: "
                  "true, or choose a model that covers these scripts",
                  Join(shares)));
}

void Warn(const DataSettings& data, const Dataset& dataset, bool scores_nfc, DataSummary& summary) {
  std::vector<std::string>& warnings = summary.warnings;
  if (dataset.report.skipped_rows > 0) {
    warnings.push_back(std::format("skipped {}, the first at {}",
                                   Count(dataset.report.skipped_rows, "bad row"),
                                   dataset.report.first_skipped));
  }
  const auto warn_of = [&](int flag, const std::string& what) {
    const int64_t count = summary.flagged[flag];
    if (count * 100 >= summary.examples)
      warnings.push_back(
          std::format("{} of the examples {}", Percent(count, summary.examples), what));
  };
  warn_of(ExampleRecord::kSourceCut,
          std::format("have their input truncated to {} tokens; raise data.max_source_tokens",
                      data.reading.max_source_tokens));
  warn_of(ExampleRecord::kTargetCut,
          std::format("have their output truncated to {} tokens; raise data.max_target_tokens",
                      data.reading.max_target_tokens));
  warn_of(ExampleRecord::kLostTurns,
          "lose their oldest turns to fit; raise data.max_source_tokens");
  warn_of(ExampleRecord::kLostTools,
          "list tools that their prompts leave out; choose a model whose chat template takes "
          "tools, or describe them in a system turn");
  WarnOfUnknownTokens(summary);
  warn_of(ExampleRecord::kLostLineBreaks,
          "have line breaks in their output, which this tokenizer drops, so the model can't learn "
          "to write them");
  warn_of(
      ExampleRecord::kLostMarks,
      "have marks or joiners that this tokenizer drops, which changes the spelling of their words");
  warn_of(ExampleRecord::kEmptySide,
          "have an empty input or output; data.min_source_tokens: 2 and data.min_target_tokens: 2 "
          "drop them");
  if (const int64_t decomposed = summary.flagged[ExampleRecord::kDecomposed];
      decomposed > 0 && !scores_nfc) {
    warnings.push_back(std::format(
        "{}: {} accents in parts (NFD), and {} them composed (NFC). Models write NFC, which scores "
        "count as different; set scores.normalize: nfc",
        summary.flagged[ExampleRecord::kComposed] > 0 ? "the data mixes Unicode forms"
                                                      : "the data is not in Unicode's usual form",
        decomposed == 1 ? "1 example has" : std::format("{} examples have", decomposed),
        std::format("{} have", summary.flagged[ExampleRecord::kComposed])));
  }
  if (const auto overlap = dataset.dropped.find("also held out");
      overlap != dataset.dropped.end()) {
    warnings.push_back(std::format("left out {} that the validation or test set also has",
                                   Count(overlap->second, "training example")));
  }
  if (data.trains && data.parts[Part::kValidation].fraction > 0 && dataset.parts.validation.empty())
    warnings.emplace_back(
        "nothing could be held out for validation, as all the training examples are of one group");
}

}  // namespace

uint32_t LengthCounts::Percentile(double share) const {
  int64_t seen = 0;
  for (const auto& [length, count] : counts_) {
    seen += count;
    if (static_cast<double>(seen) >= share * static_cast<double>(total_)) return length;
  }
  return 0;
}

DataSummary Summarize(const DataSettings& data, const Dataset& dataset, bool scores_nfc) {
  std::vector<bool> used(dataset.examples.size());
  for (const Part part : kParts) {
    if (!data.trains && part != data.tested) continue;
    for (const ExampleId id : dataset.parts[part]) used[id] = true;
  }
  DataSummary summary;
  dataset.examples.Scan([&](ExampleId id, const ExampleRecord& record) {
    if (!used[id]) return;
    ++summary.examples;
    DataSummary::Language& language = summary.languages[dataset.examples.Language(id)];
    ++language.examples;
    language.tokens += record.source_tokens + record.target_tokens;
    language.unknown_tokens += record.unknown_tokens;
    ++summary.tasks[dataset.examples.Task(id)];
    summary.source_lengths.Add(record.source_length);
    summary.target_lengths.Add(record.target_length);
    summary.largest_token = std::max(summary.largest_token, record.largest_token);
    summary.longest_example =
        std::max<int64_t>(summary.longest_example, record.source_tokens + record.target_tokens);
    summary.longest_side =
        std::max<int64_t>({summary.longest_side, record.source_tokens, record.target_tokens});
    for (int flag = 1; flag <= record.flags; flag *= 2) {
      if (record.Is(flag)) ++summary.flagged[flag];
    }
  });
  Warn(data, dataset, scores_nfc, summary);
  return summary;
}

}  // namespace muster

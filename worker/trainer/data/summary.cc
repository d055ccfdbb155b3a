#include "worker/trainer/data/summary.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "common/job/text_template.h"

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

// One unknown token spoils an output, however few of all tokens are unknown.
void WarnOfUnknownOutputs(const Dataset& dataset, std::span<const ExampleId> some,
                          const Tokenizer& tokenizer, DataSummary& summary) {
  const int64_t count = summary.flagged[ExampleRecord::kUnknownOutput];
  if (count * 100 < summary.examples || count == 0) return;
  const std::set<std::string> characters =
      UnknownCharactersIn(dataset.examples, some, tokenizer, TextRole::kOutput);
  std::vector<std::string> shown(characters.begin(), characters.end());
  if (shown.size() > 40) {
    shown.resize(40);
    shown.push_back(std::format("and {} more", characters.size() - 40));
  }
  summary.warnings.push_back(std::format(
      "{} of the outputs have an unknown token, so the model can't learn to write them{}; set "
      "model.add_characters: true",
      Percent(count, summary.examples),
      shown.empty() ? "" : ". The tokenizer lacks " + Printable(Join(shown, " "))));
}

// A tag such as <bt> is easily chosen with no look at the vocabulary.
void WarnOfUnknownPrefixes(const Dataset& dataset, const Tokenizer& tokenizer,
                           DataSummary& summary) {
  for (const std::string& prefix : dataset.report.prefixes) {
    if (prefix == kTranslationPrefix) continue;
    const std::string fixed =
        TextTemplate(prefix).Render([](const std::string&) { return std::string(); });
    if (std::ranges::count(tokenizer.Encode(fixed), tokenizer.unknown_id()) == 0) continue;
    summary.warnings.push_back(
        std::format("part of the prefix {} is unknown to this model's tokenizer; choose another, "
                    "or set model.add_characters: true",
                    Json(prefix).dump()));
  }
}

void WarnOfOverlaps(const Dataset& dataset, DataSummary& summary) {
  for (const Part part : kParts) {
    const std::optional<SentenceOverlap>& overlap = dataset.overlaps[part];
    if (!overlap || overlap->in_training == 0) continue;
    summary.warnings.push_back(std::format(
        "{} of the {} sentences in data.{} also occur in training, on one side or the other, which "
        "flatters its scores; take them out of the training files",
        overlap->in_training, overlap->sentences, NameOf(part)));
  }
}

void Warn(const DataSettings& data, const Dataset& dataset, ScoredForm form, DataSummary& summary) {
  std::vector<std::string>& warnings = summary.warnings = dataset.warnings;
  WarnOfOverlaps(dataset, summary);
  if (dataset.report.skipped_rows > 0) {
    warnings.push_back(std::format("skipped {}, the first at {}",
                                   Count(dataset.report.skipped_rows, "bad row"),
                                   dataset.report.first_skipped));
  }
  const auto warn_of = [&](uint32_t flag, const std::string& what) {
    const int64_t count = summary.flagged[flag];
    if (count > 0 && count * 100 >= summary.examples)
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
  if (form != ScoredForm::kNfkc) {
    warn_of(ExampleRecord::kUnreachable,
            "have outputs with characters that this tokenizer rewrites, such as full-width "
            "punctuation, so even a perfect model can't match them; set scores.normalize: nfkc");
  }
  warn_of(ExampleRecord::kOwnSpecials,
          "already have special tokens in their text. Those at the ends aren't added again, and a "
          "prompt that starts with one isn't put through the chat template; to add nothing at all, "
          "set data.chat_format: none");
  if (data.needs_targets)
    warn_of(
        ExampleRecord::kEmptySide,
        "have an empty input or output; data.min_source_tokens: 2 and data.min_target_tokens: 2 "
        "drop them");
  if (const int64_t decomposed = summary.flagged[ExampleRecord::kDecomposed];
      decomposed > 0 && form == ScoredForm::kAsItIs) {
    warnings.push_back(std::format(
        "{}: {} accents in parts (NFD), and {} them composed (NFC). Models write NFC, which scores "
        "count as different; set scores.normalize: nfc",
        summary.flagged[ExampleRecord::kComposed] > 0 ? "the data mixes Unicode forms"
                                                      : "the data is not in Unicode's usual form",
        decomposed == 1 ? "1 example has" : std::format("{} examples have", decomposed),
        std::format("{} have", summary.flagged[ExampleRecord::kComposed])));
  }
  if (data.trains && summary.trains_on_references)
    warnings.emplace_back(
        "some training rows have several outputs, and only the first is trained on; give each a "
        "row of its own");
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

DataSummary Summarize(const DataSettings& data, const Dataset& dataset, ScoredForm form,
                      const Tokenizer* tokenizer) {
  std::vector<bool> used(dataset.examples.size());
  for (const Part part : kParts) {
    if (!data.trains && part != data.tested) continue;
    for (const ExampleId id : dataset.parts[part]) used[id] = true;
  }
  DataSummary summary;
  std::vector<ExampleId> with_unknown;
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
    if (record.Is(ExampleRecord::kUnknownOutput) && with_unknown.size() < 2000)
      with_unknown.push_back(id);
    summary.trains_on_references |= record.Is(ExampleRecord::kOtherReferences) &&
                                    std::ranges::binary_search(dataset.parts.train, id);
    for (uint32_t flag = 1; flag <= record.flags; flag *= 2) {
      if (record.Is(flag)) ++summary.flagged[flag];
    }
  });
  Warn(data, dataset, form, summary);
  if (tokenizer != nullptr) WarnOfUnknownPrefixes(dataset, *tokenizer, summary);
  if (tokenizer != nullptr && data.needs_targets)
    WarnOfUnknownOutputs(dataset, with_unknown, *tokenizer, summary);
  return summary;
}

std::set<std::string> UnknownCharactersIn(const ExampleStore& store, std::span<const ExampleId> ids,
                                          const Tokenizer& tokenizer, TextRole role) {
  std::set<std::string> unknown;
  std::vector<bool> seen(0x110000);
  for (const ExampleId id : ids) {
    const std::string text = tokenizer.Normalize(
        role == TextRole::kInput ? store.SourceText(id) : store.TargetText(id), role);
    for (size_t start = 0, next = 0; start < text.size(); start = next) {
      const int32_t code = NextCharacter(text, next);
      if (code <= 0 || seen[code]) continue;
      seen[code] = true;
      // Twice, since a piece may have it only at the start of a word.
      const std::string character = text.substr(start, next - start);
      if (std::ranges::count(tokenizer.Encode(character + character, role),
                             tokenizer.unknown_id()) > 0)
        unknown.insert(character);
    }
  }
  store.ReleasePages();
  return unknown;
}

}  // namespace muster

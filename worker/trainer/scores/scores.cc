#include "worker/trainer/scores/scores.h"

#include <unicode/uvernum.h>

#include <algorithm>
#include <format>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "worker/trainer/kernels/hash.h"

namespace muster {

namespace {

// The intervals are the middle 95% of the scores of resamples, drawn with replacement.
Json ScoresOf(std::span<const size_t> examples, std::span<const std::string_view> metrics,
              const ScoreGroups::Values& values_of) {
  constexpr size_t kResamples = 1000;
  constexpr size_t kTail = kResamples / 40;
  std::vector<std::vector<double>> resampled(kResamples);
  std::vector<size_t> drawn(examples.size());
  for (size_t round = 0; round < kResamples; ++round) {
    const uint64_t key = RandomKey(0, RandomUse::kBootstrap, static_cast<int64_t>(round));
    for (size_t i = 0; i < examples.size(); ++i)
      drawn[i] = examples[HashWords({key + i}) % examples.size()];
    resampled[round] = values_of(drawn);
  }
  const std::vector<double> values = values_of(examples);
  Json json = {{"examples", examples.size()}};
  Json intervals;
  for (size_t metric = 0; metric < values.size(); ++metric) {
    std::ranges::sort(resampled, {}, [&](const auto& sample) { return sample[metric]; });
    json[metrics[metric]] = values[metric];
    intervals[metrics[metric]] = {resampled[kTail][metric],
                                  resampled[kResamples - 1 - kTail][metric]};
  }
  json["intervals"] = intervals;
  return json;
}

}  // namespace

void ScoreGroups::Add(const std::string& language, const std::string& task) {
  if (!language.empty()) languages_[language].push_back(all_.size());
  if (!task.empty()) tasks_[task].push_back(all_.size());
  all_.push_back(all_.size());
}

Json ScoreGroups::ToJson(std::span<const std::string_view> metrics, const Values& values,
                         const Json& signatures) const {
  Json json = ScoresOf(all_, metrics, values);
  json["signatures"] = signatures;
  for (const auto& [key, groups] :
       {std::pair("by_language", &languages_), std::pair("by_task", &tasks_)}) {
    json[key] = Json::object();
    for (const auto& [name, examples] : *groups)
      json[key][name] = ScoresOf(examples, metrics, values);
  }
  return json;
}

void Scorer::Add(std::string hypothesis, std::vector<std::string> references,
                 const std::string& language, const std::string& task) {
  if (to_nfc_) {
    hypothesis = Normalized(hypothesis, UnicodeForm::kComposed);
    for (std::string& reference : references)
      reference = Normalized(reference, UnicodeForm::kComposed);
  }
  groups_.Add(language, task);
  references_ = references.size();
  tallies_.emplace_back(hypothesis, references);
}

// The version is that of the sacreBLEU which the tests compare with.
Json Scorer::Signatures() const {
  const std::string_view form = to_nfc_ ? "|norm:nfc" : "";
  return {{"bleu", std::format("nrefs:{}|case:mixed|eff:no|tok:13a|smooth:exp|version:2.6.0{}",
                               references_, form)},
          {"chrf", std::format("nrefs:{}|case:mixed|eff:yes|nc:6|nw:0|space:no|version:2.6.0{}",
                               references_, form)},
          {"bleu_icu", std::format("nrefs:{}|case:mixed|eff:no|tok:icu-{}|smooth:exp{}",
                                   references_, U_ICU_VERSION, form)},
          {"rouge", std::format("nrefs:{}|case:folded|tok:icu-{}|stem:no{}", references_,
                                U_ICU_VERSION, form)}};
}

Json Scorer::ToJson() const {
  const auto values_of = [&](std::span<const size_t> examples) {
    Tally tally;
    for (const size_t example : examples) tally += tallies_[example];
    const MetricValues values = tally.Values();
    return std::vector(values.begin(), values.end());
  };
  return groups_.ToJson(kMetricNames, values_of, Signatures());
}

size_t ChoiceScorer::Add(std::span<const std::string> choices, std::span<const double> losses,
                         size_t answer, const std::string& language, const std::string& task) {
  std::vector<double> per_character;
  per_character.reserve(choices.size());
  for (size_t i = 0; i < choices.size(); ++i)
    per_character.push_back(losses[i] / static_cast<double>(CountCharacters(choices[i])));
  const auto lowest = [](std::span<const double> values) -> size_t {
    return std::ranges::min_element(values) - values.begin();
  };
  right_.push_back({lowest(losses) == answer, lowest(per_character) == answer});
  groups_.Add(language, task);
  return lowest(losses);
}

Json ChoiceScorer::ToJson() const {
  constexpr std::array<std::string_view, 2> kNames = {"accuracy", "accuracy_normalized"};
  const auto values_of = [&](std::span<const size_t> examples) {
    std::vector<double> values;
    for (size_t metric = 0; metric < kNames.size(); ++metric) {
      const auto right =
          std::ranges::count_if(examples, [&](size_t i) { return right_[i][metric]; });
      values.push_back(100 * static_cast<double>(right) / static_cast<double>(examples.size()));
    }
    return values;
  };
  return groups_.ToJson(kNames, values_of, Json::object());
}

}  // namespace muster

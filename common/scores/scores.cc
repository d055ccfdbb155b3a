#include "common/scores/scores.h"

#include <unicode/uvernum.h>

#include <algorithm>
#include <format>
#include <map>
#include <numeric>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/scores/bootstrap.h"

namespace muster {
namespace {

using Examples = std::vector<size_t>;

Examples AllOf(const Scorer& scorer) {
  Examples all(scorer.labels().size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// The intervals are the middle 95% of the scores of resamples.
Json ScoresOf(const Scorer& scorer, const Examples& examples) {
  constexpr size_t kTail = kResamples / 40;
  std::vector<std::vector<double>> resampled;
  ForEachResample(examples, [&](std::span<const size_t> drawn) {
    resampled.push_back(scorer.ValuesOn(drawn));
  });
  const std::vector<double> values = scorer.ValuesOn(examples);
  Json json = {{"examples", examples.size()}};
  Json intervals;
  for (size_t metric = 0; metric < values.size(); ++metric) {
    std::ranges::sort(resampled, {}, [&](const auto& sample) { return sample[metric]; });
    json[scorer.Metrics()[metric]] = values[metric];
    intervals[scorer.Metrics()[metric]] = {resampled[kTail][metric],
                                           resampled[kResamples - 1 - kTail][metric]};
  }
  json["intervals"] = intervals;
  return json;
}

std::map<std::string, Examples> GroupsOf(const Scorer& scorer, const Examples& examples,
                                         std::string ScoreLabels::* label) {
  std::map<std::string, Examples> groups;
  for (const size_t example : examples) groups[scorer.labels()[example].*label].push_back(example);
  groups.erase("");
  return groups;
}

}  // namespace

double Scorer::ValueOf(std::string_view metric) const { return ValueOf(metric, AllOf(*this)); }

double Scorer::ValueOf(std::string_view metric, std::span<const size_t> examples) const {
  return ValuesOn(examples).at(std::ranges::find(Metrics(), metric) - Metrics().begin());
}

Json Scorer::ToJson() const {
  // A direction's examples are often a language's too.
  std::map<Examples, Json> known;
  const auto scores_of = [&](const Examples& examples) {
    const auto [entry, added] = known.try_emplace(examples);
    if (added) entry->second = ScoresOf(*this, examples);
    return entry->second;
  };
  const auto by = [&](const Examples& examples, std::string ScoreLabels::* label) {
    Json json = Json::object();
    for (const auto& [name, own] : GroupsOf(*this, examples, label)) json[name] = scores_of(own);
    return json;
  };
  const Examples all = AllOf(*this);
  Json json = scores_of(all);
  json["signatures"] = Signatures();
  json["by_language"] = by(all, &ScoreLabels::language);
  json["by_task"] = by(all, &ScoreLabels::task);
  json["by_direction"] = by(all, &ScoreLabels::direction);
  json["by_test_set"] = by(all, &ScoreLabels::test_set);
  for (const auto& [name, own] : GroupsOf(*this, all, &ScoreLabels::test_set))
    json["by_test_set"][name]["by_direction"] = by(own, &ScoreLabels::direction);
  return json;
}

void TextScorer::Add(std::string hypothesis, std::vector<std::string> references,
                     const ScoreLabels& labels) {
  if (form_ != ScoredForm::kAsItIs) {
    const UnicodeForm form =
        form_ == ScoredForm::kNfc ? UnicodeForm::kComposed : UnicodeForm::kCompatible;
    hypothesis = Normalized(hypothesis, form);
    for (std::string& reference : references) reference = Normalized(reference, form);
  }
  Label(labels);
  const std::string count = std::to_string(references.size());
  references_ = references_.empty() || references_ == count ? count : "var";
  tallies_.emplace_back(hypothesis, references, pieces_);
}

std::span<const char* const> TextScorer::Metrics() const {
  return std::span(kTextMetricNames).first(kTextMetricNames.size() - (pieces_.split ? 0 : 1));
}

std::vector<double> TextScorer::ValuesOn(std::span<const size_t> examples) const {
  Tally tally;
  for (const size_t example : examples) tally += tallies_[example];
  const MetricValues values = tally.Values();
  return {values.begin(), values.begin() + std::ssize(Metrics())};
}

// The version is that of the sacreBLEU which the tests compare with.
Json TextScorer::Signatures() const {
  const std::string form =
      form_ == ScoredForm::kAsItIs ? "" : std::format("|norm:{}", NameIn(kScoredFormNames, form_));
  const auto bleu = [&](std::string_view tokenizer) {
    return std::format("nrefs:{}|case:mixed|eff:no|tok:{}|smooth:exp|version:2.6.0{}", references_,
                       tokenizer, form);
  };
  const auto chrf = [&](int words) {
    return std::format("nrefs:{}|case:mixed|eff:yes|nc:6|nw:{}|space:no|version:2.6.0{}",
                       references_, words, form);
  };
  Json json = {{"bleu", bleu("13a")},
               {"chrf", chrf(0)},
               {"bleu_icu", std::format("nrefs:{}|case:mixed|eff:no|tok:icu-{}|smooth:exp{}",
                                        references_, U_ICU_VERSION, form)},
               {"rouge", std::format("nrefs:{}|case:folded|tok:icu-{}|stem:no{}", references_,
                                     U_ICU_VERSION, form)},
               {"chrf++", chrf(2)},
               {"bleu_zh", bleu("zh")},
               {"bleu_intl", bleu("intl")},
               {"bleu_char", bleu("char")}};
  if (pieces_.split) json["bleu_spm"] = bleu(pieces_.name);
  return json;
}

size_t ChoiceScorer::Add(std::span<const std::string> choices, std::span<const double> losses,
                         size_t answer, const ScoreLabels& labels) {
  std::vector<double> per_character;
  per_character.reserve(choices.size());
  for (size_t i = 0; i < choices.size(); ++i)
    per_character.push_back(losses[i] / static_cast<double>(CountCharacters(choices[i])));
  const auto lowest = [](std::span<const double> values) -> size_t {
    return std::ranges::min_element(values) - values.begin();
  };
  right_.push_back({lowest(losses) == answer, lowest(per_character) == answer});
  Label(labels);
  return lowest(losses);
}

std::vector<double> ChoiceScorer::ValuesOn(std::span<const size_t> examples) const {
  std::vector<double> values;
  for (size_t metric = 0; metric < kChoiceMetricNames.size(); ++metric) {
    const auto right = std::ranges::count_if(examples, [&](size_t i) { return right_[i][metric]; });
    values.push_back(100 * static_cast<double>(right) / static_cast<double>(examples.size()));
  }
  return values;
}

}  // namespace muster

#include "jobctl/report/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/job_file.h"
#include "common/job/settings.h"
#include "common/job/sources.h"
#include "common/records/records.h"
#include "common/records/score_table.h"

namespace muster {
namespace {

constexpr const char* kLoss = "validation_loss";
constexpr const char* kBits = "bits_per_byte";
constexpr const char* kTestLoss = "test_loss";
constexpr const char* kOfValidation = "validation_";

bool IsLoss(const std::string& metric) {
  return metric == kLoss || metric == kBits || metric == kTestLoss;
}

// Losses per token don't compare across tokenizers.
bool MixesTokenizers(const std::vector<Entrant>& entrants) {
  std::set<std::string> tokenizers;
  for (const Entrant& each : entrants) {
    if (SettingsOf(each.job.spec()).model.swap_tokenizer) return true;
    std::string hashes;
    for (const v1::File& file : each.job.inputs().model()) {
      if (file.name() == "tokenizer.json" || file.name().ends_with(".model"))
        hashes += file.blob().sha256();
    }
    if (each.job.has_result()) tokenizers.insert(hashes);
  }
  return tokenizers.size() > 1;
}

bool TestsOnValidation(const v1::Job& job) {
  return SettingsOf(job.spec()).data.tested == Part::kValidation;
}

// An evaluation's result has its one loss under this name, whatever set that was on.
bool HasValidationLoss(const v1::Job& job) {
  return job.result().has_validation_loss() && (Trains(job.spec()) || TestsOnValidation(job));
}

// All that a job could be ranked by, under the names that --by takes.
std::map<std::string, double> FiguresOf(const v1::Job& job) {
  const v1::Result& result = job.result();
  std::map<std::string, double> figures;
  if (result.has_validation_loss()) figures[kLoss] = result.validation_loss();
  if (result.has_validation_bits_per_byte()) figures[kBits] = result.validation_bits_per_byte();
  if (result.test().has_loss()) figures[kTestLoss] = result.test().loss();
  for (const v1::Score& score : result.test().scores()) figures[score.metric()] = score.value();
  for (const v1::Score& score :
       TestsOnValidation(job) ? result.test().scores() : result.validation_scores())
    figures[kOfValidation + score.metric()] = score.value();
  return figures;
}

void RequireFigure(const std::vector<Entrant>& entrants, const char* flag,
                   const std::string& name) {
  std::set<std::string> known = {kLoss, kBits};
  for (const Entrant& each : entrants) {
    for (const auto& [figure, value] : FiguresOf(each.job)) known.insert(figure);
  }
  if (!name.empty() && !known.contains(name))
    FailInvalid("{} {}: these jobs have only {}", flag, Quoted(name),
                Join(std::vector(known.begin(), known.end())));
}

std::string ChooseMetric(const std::vector<Entrant>& entrants, const ComparisonOptions& options) {
  if (!options.metric.empty()) return options.metric;
  const bool by_validation_score = options.by.starts_with(kOfValidation) && options.by != kLoss;
  if (!options.by.empty() && !by_validation_score) return options.by;
  const auto scored =
      std::ranges::find_if(entrants, [](const Entrant& each) { return !each.scores.is_null(); });
  if (scored == entrants.end()) return MixesTokenizers(entrants) ? kBits : kLoss;
  const std::string own = SettingsOf(scored->job.spec()).validation.score;
  return scored->scores.contains(own) ? own : DefaultMetric(scored->scores);
}

// Choosing among jobs by their test scores would make the winner's score too good.
std::string ChooseRanking(const std::vector<Entrant>& entrants, const std::string& metric) {
  std::vector<const v1::Job*> validated;
  std::string score = metric;
  for (const Entrant& each : entrants) {
    if (!HasValidationLoss(each.job)) continue;
    validated.push_back(&each.job);
    if (const std::string own = SettingsOf(each.job.spec()).validation.score; !own.empty())
      score = own;
  }
  if (validated.empty()) return "";
  if (!IsLoss(score) && std::ranges::all_of(validated, [&](const v1::Job* job) {
        return FiguresOf(*job).contains(kOfValidation + score);
      }))
    return kOfValidation + score;
  return MixesTokenizers(entrants) ? kBits : kLoss;
}

std::optional<double> FigureOf(const v1::Job& job, const std::string& name) {
  const std::map<std::string, double> figures = FiguresOf(job);
  return figures.contains(name) ? std::optional(figures.at(name)) : std::nullopt;
}

void Measure(Entrant& entrant, const std::string& metric, std::optional<double> price) {
  const v1::Job& job = entrant.job;
  const v1::Result& result = job.result();
  entrant.score = FigureOf(job, metric);
  if (result.train_seconds() > 0) {
    entrant.train_seconds = result.train_seconds();
    entrant.tokens_per_second = static_cast<double>(result.train_tokens()) / result.train_seconds();
  }
  if (result.has_test()) entrant.generation_seconds = result.test().seconds();

  const double cost = price ? *price * job.slot_seconds() / 3600 : job.cost();
  if (cost <= 0 || !job.has_result()) return;
  entrant.cost = cost;
  const double per_second = cost / job.slot_seconds() * result.ranks();
  if (entrant.tokens_per_second)
    entrant.cost_per_million_tokens = per_second / *entrant.tokens_per_second * 1e6;
  if (entrant.score && !IsLoss(metric) && Trains(job.spec()))
    entrant.score_per_dollar = *entrant.score / cost;
  if (result.has_test())
    entrant.cost_per_thousand_predictions =
        per_second * result.test().seconds() / static_cast<double>(result.test().examples()) * 1000;
}

// Equal for jobs that differ only in their number of ranks.
std::string WorkOf(const v1::Job& job) {
  Json work = DecisiveKeysToJson(job.spec());
  work["data"]["split_seed"] = SettingsOf(job.spec()).data.split_seed;
  for (const v1::File& file : FilesOf(job.inputs())) work["inputs"].push_back(file.blob().sha256());
  for (const v1::Platform& platform : job.platforms())
    work["hardware"][platform.hardware()] = platform.threads();
  return nlohmann::json(work).dump();
}

void MeasureScaling(std::vector<Entrant>& entrants) {
  const auto ranks = [](const Entrant* each) { return each->job.result().ranks(); };
  const auto seconds = [](const Entrant* each) {
    return each->train_seconds.value_or(each->generation_seconds.value_or(0));
  };
  std::map<std::string, std::vector<Entrant*>> groups;
  for (Entrant& entrant : entrants) {
    // An elastic job has no one number of ranks.
    const auto& allowed = entrant.job.spec().resources().ranks();
    if (seconds(&entrant) > 0 && allowed.min() == allowed.max())
      groups[WorkOf(entrant.job)].push_back(&entrant);
  }
  for (const auto& [work, group] : groups) {
    const auto [fewest, most] = std::ranges::minmax(group, {}, ranks);
    if (ranks(fewest) == ranks(most)) continue;
    for (Entrant* each : group) {
      const double speedup = seconds(fewest) / seconds(each);
      each->baseline = fewest->job.id();
      each->speedup = speedup;
      each->efficiency = speedup * ranks(fewest) / ranks(each);
    }
  }
}

std::vector<std::string> NotesOn(const std::vector<Entrant>& entrants) {
  std::vector<std::string> notes;
  std::set<std::string> test_sets;
  std::set<std::string> validated_by;
  for (const Entrant& entrant : entrants) {
    const std::string& metric = entrant.job.spec().validation().metric();
    if (Trains(entrant.job.spec())) validated_by.insert(metric.empty() ? "loss" : metric);
    if (!entrant.scores.is_null()) test_sets.insert(entrant.job.result().test().sha256());
    if (!entrant.job.has_result())
      notes.push_back(std::format(
          "job {} is {}, so it has no results", entrant.job.id(),
          entrant.job.has_replay() ? "a replay" : v1::JobState_Name(entrant.job.state())));
  }
  if (validated_by.size() > 1)
    notes.emplace_back("these jobs chose their weights by different validation metrics");
  if (test_sets.size() > 1)
    notes.emplace_back(
        "these jobs were scored on different examples, so their scores don't compare");
  if (std::ranges::none_of(entrants, [](const Entrant& each) { return each.cost.has_value(); }))
    notes.emplace_back("for costs, start the workers with --price, or pass --price here");
  return notes;
}

Json OrNull(std::optional<double> value) { return value ? Json(*value) : Json(); }

}  // namespace

std::string FormatFigure(double value) {
  const int digits = value == 0 || !std::isfinite(value)
                         ? 0
                         : 2 - static_cast<int>(std::floor(std::log10(std::abs(value))));
  return std::format("{:.{}f}", value, std::clamp(digits, 0, 9));
}

std::string Entrant::Label() const { return std::format("#{} {}", job.id(), job.spec().name()); }

Comparison Compare(std::vector<Entrant> entrants, const ComparisonOptions& options) {
  RequireFigure(entrants, "--by", options.by);
  RequireFigure(entrants, "--metric", options.metric);
  Comparison comparison{.metric = ChooseMetric(entrants, options)};
  const std::string& by = comparison.ranked_by =
      options.by.empty() ? ChooseRanking(entrants, comparison.metric) : options.by;
  for (Entrant& entrant : entrants) {
    Measure(entrant, comparison.metric, options.price);
    if (!options.by.empty() || HasValidationLoss(entrant.job))
      entrant.standing = FigureOf(entrant.job, by);
  }
  MeasureScaling(entrants);
  std::ranges::stable_sort(entrants, {}, [&](const Entrant& each) {
    return std::pair(!each.standing, each.standing.value_or(0) * (IsLoss(by) ? 1 : -1));
  });
  comparison.notes = NotesOn(entrants);
  if (entrants.size() > 1 && by.empty()) {
    comparison.notes.emplace_back(
        "no job has a validation set, so they aren't ranked; --by ranks them by a test score");
  }
  comparison.entrants = std::move(entrants);
  return comparison;
}

bool Comparison::LowestWins() const { return IsLoss(ranked_by); }

std::string Comparison::Basis() const {
  if (ranked_by.empty()) return "id";
  if (ranked_by == kBits) return "bits per byte";
  if (ranked_by.starts_with(kOfValidation))
    return "validation " + ranked_by.substr(std::string_view(kOfValidation).size());
  return "test " + (ranked_by == kTestLoss ? "loss" : ranked_by);
}

Json Comparison::ToJson() const {
  Json rows = Json::array();
  for (const Entrant& each : entrants) {
    const v1::Result& result = each.job.result();
    const auto tested = [&](double value) { return result.has_test() ? Json(value) : Json(); };
    rows.push_back({{"id", each.job.id()},
                    {"name", each.job.spec().name()},
                    {"kind", each.job.spec().kind()},
                    {"state", v1::JobState_Name(each.job.state())},
                    {"ranks", result.ranks()},
                    {"restarts", each.job.restarts()},
                    {"metric", metric},
                    {"score", OrNull(each.score)},
                    {"p_value", OrNull(each.p_value)},
                    {"ranked_by", ranked_by.empty() ? Json() : Json(ranked_by)},
                    {"standing", OrNull(each.standing)},
                    {"test_loss", OrNull(FigureOf(each.job, kTestLoss))},
                    {"validation_loss",
                     result.has_validation_loss() ? Json(result.validation_loss()) : Json()},
                    {"train_seconds", OrNull(each.train_seconds)},
                    {"generation_seconds", OrNull(each.generation_seconds)},
                    {"tokens_per_second", OrNull(each.tokens_per_second)},
                    {"speedup", OrNull(each.speedup)},
                    {"efficiency", OrNull(each.efficiency)},
                    {"median_latency_seconds", tested(result.test().median_latency_seconds())},
                    {"p95_latency_seconds", tested(result.test().p95_latency_seconds())},
                    {"cost", OrNull(each.cost)},
                    {"cost_per_million_tokens", OrNull(each.cost_per_million_tokens)},
                    {"score_per_dollar", OrNull(each.score_per_dollar)},
                    {"cost_per_thousand_predictions", OrNull(each.cost_per_thousand_predictions)},
                    {"scores", each.scores}});
  }
  return rows;
}

Table Comparison::ToTable() const {
  Table table(entrants.size() + 1);
  const auto column = [&](const std::string& heading, const auto& cell) {
    if (std::ranges::all_of(entrants, [&](const Entrant& each) { return cell(each).empty(); }))
      return;
    table[0].push_back(heading);
    for (size_t i = 0; i < entrants.size(); ++i)
      table[i + 1].push_back(cell(entrants[i]).empty() ? "-" : cell(entrants[i]));
  };
  const auto figure = [&](const std::string& heading, std::optional<double> Entrant::* field,
                          std::string (*format)(double) = FormatFigure) {
    column(heading, [&](const Entrant& each) {
      const std::optional<double> value = each.*field;
      return value ? format(*value) : "";
    });
  };
  const auto duration = [](double seconds) { return FormatDuration(Seconds(seconds)); };
  column("id", [](const Entrant& each) { return std::to_string(each.job.id()); });
  column("name", [](const Entrant& each) { return each.job.spec().name(); });
  column("ranks", [](const Entrant& each) {
    return each.job.has_result() ? std::to_string(each.job.result().ranks()) : "";
  });
  const auto loss = [](double value) { return std::format("{:.4f}", value); };
  if (ranked_by.starts_with(kOfValidation) && ranked_by != kLoss)
    figure(Basis(), &Entrant::standing, [](double score) { return std::format("{:.1f}", score); });
  column("validation loss", [&](const Entrant& each) {
    return HasValidationLoss(each.job) ? loss(each.job.result().validation_loss()) : "";
  });
  if (ranked_by == kBits || metric == kBits) {
    column("bits/byte", [&](const Entrant& each) {
      const std::optional<double> bits = FigureOf(each.job, kBits);
      return bits ? loss(*bits) : "";
    });
  }
  column("test " + metric, [&](const Entrant& each) {
    return each.scores.contains(metric) ? ScoreWithInterval(each.scores, metric) : "";
  });
  figure("p", &Entrant::p_value, [](double p) { return std::format("{:.3f}", p); });
  for (const std::string other : {"bleu", "rouge1"}) {
    column("test " + other, [&](const Entrant& each) {
      return other != metric && each.scores.contains(other)
                 ? std::format("{:.1f}", each.scores[other].get<double>())
                 : "";
    });
  }
  column("test loss", [&](const Entrant& each) {
    return each.job.result().test().has_loss() ? loss(each.job.result().test().loss()) : "";
  });
  figure("training", &Entrant::train_seconds, duration);
  figure("generation", &Entrant::generation_seconds, duration);
  figure("tokens/s", &Entrant::tokens_per_second);
  figure("speed-up", &Entrant::speedup);
  figure("cost $", &Entrant::cost);
  figure("$/M tokens", &Entrant::cost_per_million_tokens);
  figure(metric + "/$", &Entrant::score_per_dollar);
  return table;
}

}  // namespace muster

#include "jobctl/report/runs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <regex>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/job_file.h"
#include "common/records/records.h"
#include "common/scores/bootstrap.h"

namespace muster {
namespace {

constexpr double kSignificance = 0.05;

// Equal for jobs that differ only in their seed.
std::string RunKeyOf(const v1::Job& job) {
  Json keys = DecisiveKeysToJson(job.spec());
  keys["train"].erase("seed");
  keys["data"].erase("split_seed");
  for (const v1::File& file : FilesOf(job.inputs())) keys["inputs"].push_back(file.blob().sha256());
  return nlohmann::json(keys).dump();
}

// Best first, by their mean standing, and not by their luckiest seed's.
std::vector<std::vector<const Entrant*>> GroupBySeed(const Comparison& comparison) {
  std::vector<std::vector<const Entrant*>> groups;
  std::vector<std::string> keys;
  for (const Entrant& entrant : comparison.entrants) {
    if (!entrant.scores.contains(comparison.metric)) continue;
    const std::string key = RunKeyOf(entrant.job);
    const auto same_seed = [&](const Entrant* other) {
      return other->job.spec().train().seed() == entrant.job.spec().train().seed();
    };
    size_t place = 0;
    while (place < keys.size() &&
           (keys[place] != key || std::ranges::any_of(groups[place], same_seed)))
      ++place;
    if (place == keys.size()) {
      keys.push_back(key);
      groups.emplace_back();
    }
    groups[place].push_back(&entrant);
  }
  std::ranges::stable_sort(groups, {}, [&](const std::vector<const Entrant*>& group) {
    double sum = 0;
    for (const Entrant* each : group) sum += each->standing.value_or(0);
    return std::pair(!group[0]->standing,
                     sum / static_cast<double>(group.size()) * (comparison.LowestWins() ? 1 : -1));
  });
  return groups;
}

// Null if the job has no such group.
const Json* ScoresUnder(const Json& scores, const ScoreLabels& labels) {
  const Json* group = &scores;
  for (const auto& [key, name] :
       {std::pair("by_test_set", labels.test_set), std::pair("by_direction", labels.direction),
        std::pair("by_language", labels.language)}) {
    if (name.empty()) continue;
    if (!group->contains(key) || !group->at(key).contains(name)) return nullptr;
    group = &group->at(key).at(name);
  }
  return group;
}

std::vector<size_t> ExamplesUnder(const Scorer& scorer, const ScoreLabels& wanted) {
  std::vector<size_t> examples;
  for (size_t i = 0; i < scorer.labels().size(); ++i) {
    const ScoreLabels& own = scorer.labels()[i];
    if ((wanted.test_set.empty() || wanted.test_set == own.test_set) &&
        (wanted.direction.empty() || wanted.direction == own.direction) &&
        (wanted.language.empty() || wanted.language == own.language))
      examples.push_back(i);
  }
  return examples;
}

// Of the difference between two lists' mean scores. Nothing unless all have the same references.
std::optional<double> PValueOf(const std::vector<const Rescored*>& ours,
                               const std::vector<const Rescored*>& theirs,
                               const ScoreLabels& labels, const std::string& metric) {
  struct Side {
    const Rescored* job;
    std::vector<size_t> examples;
    double weight;
  };
  std::vector<Side> sides;
  for (const auto& [jobs, sign] : {std::pair(&ours, 1.0), std::pair(&theirs, -1.0)}) {
    for (const Rescored* job : *jobs)
      sides.push_back(
          {job, ExamplesUnder(*job->scorer, labels), sign / static_cast<double>(jobs->size())});
  }
  const Side& first = sides[0];
  for (const Side& side : sides) {
    if (side.examples.empty() ||
        !std::ranges::equal(side.examples, first.examples, [&](size_t a, size_t b) {
          return side.job->references[a] == first.job->references[b];
        }))
      return std::nullopt;
  }
  return PairedPValue(first.examples.size(), [&](std::span<const size_t> drawn) {
    double difference = 0;
    std::vector<size_t> own(drawn.size());
    for (const Side& side : sides) {
      std::ranges::transform(drawn, own.begin(), [&](size_t i) { return side.examples[i]; });
      difference += side.weight * side.job->scorer->ValueOf(metric, own);
    }
    return std::abs(difference) < 1e-9 ? 0 : difference;
  });
}

std::string NumberOrBlank(std::optional<double> value) {
  return value ? std::format("{:.4f}", *value) : "";
}

}  // namespace

std::string RunTable::Column::Name() const {
  const std::string within = labels.direction + labels.language;
  if (labels.test_set.empty()) return within.empty() ? "all" : within;
  return within.empty() ? labels.test_set : labels.test_set + " " + within;
}

void RunTable::AddColumns(const Json& scores) {
  const auto add = [&](const ScoreLabels& labels) {
    if (std::ranges::count(columns_, Column{labels}.Name(), &Column::Name) == 0)
      columns_.push_back({labels});
  };
  const Json sets = scores.value("by_test_set", Json::object());
  const Json directions = scores.value("by_direction", Json::object());
  if (sets.size() > 1) {
    for (const auto& [set, own] : sets.items()) {
      if (own.at("by_direction").empty()) add({.test_set = set});
      for (const auto& each : own.at("by_direction").items())
        add({.direction = each.key(), .test_set = set});
    }
  } else if (!directions.empty()) {
    for (const auto& each : directions.items()) add({.direction = each.key()});
  } else {
    for (const auto& each : scores.at("by_language").items()) add({.language = each.key()});
  }
}

RunTable::RunTable(const Comparison& comparison) : metric_(comparison.metric) {
  const std::vector<std::vector<const Entrant*>> groups = GroupBySeed(comparison);
  for (const auto& group : groups) AddColumns(group[0]->scores);
  if (columns_.size() != 1) columns_.emplace_back();
  for (const auto& group : groups) {
    static const std::regex kSeed("-seed=[0-9]+");
    const std::string& name = group[0]->job.spec().name();
    Run& run = runs_.emplace_back(group.size() > 1 ? std::regex_replace(name, kSeed, "") : name);
    for (const Entrant* each : group) run.jobs.push_back(each->job.id());
    std::ranges::sort(run.jobs);
    for (const Column& column : columns_) {
      std::vector<double> values;
      for (const Entrant* each : group) {
        if (const Json* scores = ScoresUnder(each->scores, column.labels))
          values.push_back(scores->at(metric_));
      }
      Cell& cell = run.cells.emplace_back();
      if (values.size() < group.size()) continue;
      const auto count = static_cast<double>(values.size());
      const double mean = std::reduce(values.begin(), values.end()) / count;
      double squares = 0;
      for (const double value : values) squares += (value - mean) * (value - mean);
      cell = {mean, count > 1 ? std::optional(std::sqrt(squares / (count - 1))) : std::nullopt};
    }
  }
  // Jobs that were submitted from one file with --set have one name.
  for (const std::vector<Run> named = runs_; Run& run : runs_) {
    if (std::ranges::count(named, run.name, &Run::name) > 1)
      run.name += std::format(" #{}", run.jobs[0]);
  }
}

void RunTable::TestAgainst(int64_t baseline, const std::function<Rescored(const v1::Job&)>& rescore,
                           Comparison& comparison) {
  const auto base = std::ranges::find_if(
      runs_, [&](const Run& run) { return std::ranges::count(run.jobs, baseline) > 0; });
  if (base == runs_.end())
    FailInvalid(
        "--baseline {0}: job {0} has no test score called {1}; name one that has, or pass --metric",
        baseline, metric_);
  baseline_ = base->name;
  std::map<int64_t, Rescored> jobs;
  for (const Entrant& each : comparison.entrants) {
    if (each.scores.contains(metric_)) jobs[each.job.id()] = rescore(each.job);
  }
  const auto of = [&](const std::vector<int64_t>& ids) {
    std::vector<const Rescored*> list;
    list.reserve(ids.size());
    for (const int64_t id : ids) list.push_back(&jobs.at(id));
    return list;
  };
  for (Entrant& each : comparison.entrants) {
    if (each.job.id() == baseline || !jobs.contains(each.job.id())) continue;
    each.p_value = PValueOf(of({each.job.id()}), of({baseline}), {}, metric_);
    if (!each.p_value)
      comparison.notes.push_back(
          std::format("job {} has other test examples than the baseline, so only the columns that "
                      "they share have p-values",
                      each.job.id()));
  }
  for (Run& run : runs_) {
    for (size_t i = 0; i < columns_.size() && &run != &*base; ++i)
      run.cells[i].p_value = PValueOf(of(run.jobs), of(base->jobs), columns_[i].labels, metric_);
  }
}

bool RunTable::IsTelling() const {
  return !runs_.empty() && (columns_.size() > 1 || std::ranges::any_of(runs_, [](const Run& run) {
                              return run.jobs.size() > 1;
                            }));
}

Table RunTable::ToTable() const {
  Table table = {{"run", "seeds"}};
  for (const Column& column : columns_) table[0].push_back(column.Name());
  for (const Run& run : runs_) {
    table.push_back({run.name, std::to_string(run.jobs.size())});
    for (const auto& [mean, deviation, p_value] : run.cells) {
      table.back().push_back(
          !mean ? "-"
                : std::format("{:.1f}{}{}", *mean,
                              deviation ? std::format(" ± {:.1f}", *deviation) : "",
                              p_value.value_or(1) < kSignificance ? "*" : ""));
    }
  }
  return table;
}

Table RunTable::ToNumbers() const {
  Table table = {{"run", "jobs", "seeds", "metric"}};
  for (const Column& column : columns_) {
    table[0].insert(table[0].end(), {column.Name(), column.Name() + " sd"});
    if (!baseline_.empty()) table[0].push_back(column.Name() + " p");
  }
  for (const Run& run : runs_) {
    std::vector<std::string> ids;
    ids.reserve(run.jobs.size());
    for (const int64_t id : run.jobs) ids.push_back(std::to_string(id));
    table.push_back({run.name, Join(ids, " "), std::to_string(ids.size()), metric_});
    for (const Cell& cell : run.cells) {
      table.back().insert(table.back().end(),
                          {NumberOrBlank(cell.mean), NumberOrBlank(cell.deviation)});
      if (!baseline_.empty()) table.back().push_back(NumberOrBlank(cell.p_value));
    }
  }
  return table;
}

Json RunTable::ToJson(int64_t job) const {
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  for (const Run& run : runs_) {
    if (std::ranges::count(run.jobs, job) == 0) continue;
    Json json = {{"name", run.name}, {"jobs", run.jobs}};
    for (size_t i = 0; i < columns_.size(); ++i) {
      json["scores"][columns_[i].Name()] = {{"mean", or_null(run.cells[i].mean)},
                                            {"deviation", or_null(run.cells[i].deviation)},
                                            {"p_value", or_null(run.cells[i].p_value)}};
    }
    return json;
  }
  return nullptr;
}

std::string RunTable::Legend() const {
  return std::format(
      "{} on the test set: the mean over seeds ± their standard deviation{}", metric_,
      baseline_.empty() ? ""
                        : std::format("; * differs from {} at p < {}, by the paired bootstrap",
                                      Quoted(baseline_), kSignificance));
}

}  // namespace muster

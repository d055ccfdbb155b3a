#include "common/records/score_table.h"

#include <format>

namespace muster {

std::string ScoreWithInterval(const Json& group, const std::string& metric) {
  const Json& interval = group.at("intervals").at(metric);
  return std::format("{:.1f} ({:.1f} to {:.1f})", group.at(metric).get<double>(),
                     interval.at(0).get<double>(), interval.at(1).get<double>());
}

std::string DefaultMetric(const Json& scores) {
  return scores.contains("accuracy") ? "accuracy" : "chrf";
}

Table ScoresByGroup(const Json& scores) {
  std::vector<std::string> metrics = {"bleu_icu", "chrf", "rouge1", "rougeL"};
  if (!scores.value("by_direction", Json()).empty())
    metrics = {"bleu", "bleu_icu", "chrf", "chrf++"};
  if (scores.contains("accuracy")) metrics = {"accuracy", "accuracy_normalized"};
  Table rows = {{"set", "examples"}};
  rows[0].insert(rows[0].end(), metrics.begin(), metrics.end());
  const auto add = [&](const std::string& name, const Json& group) {
    auto& row = rows.emplace_back(std::vector{name, group.at("examples").dump()});
    for (const std::string& metric : metrics) row.push_back(ScoreWithInterval(group, metric));
  };
  add("all", scores);
  const Json sets = scores.value("by_test_set", Json::object());
  for (const auto& [set, own] : sets.items()) {
    if (sets.size() == 1) break;
    add("test set " + set, own);
    for (const auto& [name, group] : own.at("by_direction").items())
      add(std::format("test set {}, {}", set, name), group);
  }
  for (const char* kind : {"direction", "language", "task"}) {
    if (!scores.contains(std::format("by_{}", kind))) continue;
    for (const auto& [name, group] : scores.at(std::format("by_{}", kind)).items())
      add(std::format("{} {}", kind, name), group);
  }
  return rows;
}

std::string FormatScores(const Json& scores) {
  Table overall = {{"metric", "score (95% interval)", "signature"}};
  for (const auto& [metric, interval] : scores.at("intervals").items()) {
    overall.push_back({metric, ScoreWithInterval(scores, metric),
                       scores.at("signatures").value(metric == "rouge1" ? "rouge" : metric, "")});
  }
  const Table groups = ScoresByGroup(scores);
  return FormatTable(overall) + (groups.size() > 2 ? "\n" + FormatTable(groups) : "");
}

}  // namespace muster

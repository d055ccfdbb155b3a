// Jobs side by side: their scores, times and costs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/cli/table.h"
#include "proto/cluster.pb.h"

namespace muster {

// A figure is absent where the job doesn't give what it is made from.
struct Entrant {
  v1::Job job;
  Json scores;  // scores.json, or null.

  std::optional<double> score;  // By the comparison's metric.
  std::optional<double> train_seconds;
  std::optional<double> generation_seconds;
  std::optional<double> tokens_per_second;
  // Against the job with the fewest ranks that did the same work on the same kind of hardware.
  int64_t baseline = 0;
  std::optional<double> speedup;
  std::optional<double> efficiency;
  std::optional<double> cost;  // Of all its slots, from its start to its end.
  std::optional<double> cost_per_million_tokens;
  std::optional<double> score_per_dollar;
  std::optional<double> cost_per_thousand_predictions;

  // "#3 mt5-small".
  std::string Label() const;
};

struct Comparison {
  std::string metric;             // A score's name, "validation_loss" or "bits_per_byte".
  std::vector<Entrant> entrants;  // Best first.
  std::vector<std::string> notes;

  Json ToJson() const;
  // Without the columns that no job fills.
  Table ToTable() const;
};

// Takes entrants with `job` and `scores`. An empty `metric` is chrF or accuracy if any job has
// scores. `price`, of a slot for an hour, replaces the nodes' own.
Comparison Compare(std::vector<Entrant> entrants, const std::string& metric,
                   std::optional<double> price);

// Three significant digits, and no exponent.
std::string FormatFigure(double value);

}  // namespace muster

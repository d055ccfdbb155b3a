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

  std::optional<double> score;     // By the comparison's metric.
  std::optional<double> standing;  // By what it is ranked by.
  std::optional<double> p_value;   // Of its score, against the baseline's.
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
  std::string metric;     // A score's name, "validation_loss" or "bits_per_byte".
  std::string ranked_by;  // As --by takes it. Empty if the jobs are in the order of their ids.
  std::vector<Entrant> entrants;  // Best first.
  std::vector<std::string> notes;

  bool LowestWins() const;
  // Such as "validation loss".
  std::string Basis() const;
  Json ToJson() const;
  // Without the columns that no job fills.
  Table ToTable() const;
};

struct ComparisonOptions {
  std::string metric;  // The one to show. By default, `by`, or else chrF or accuracy.
  std::string by;      // By default, the jobs' validation score, or else their validation loss.
  std::optional<double> price;  // Of a slot for an hour, in place of the nodes' own.
};

// Takes entrants with `job` and `scores`.
Comparison Compare(std::vector<Entrant> entrants, const ComparisonOptions& options);

// Three significant digits, and no exponent.
std::string FormatFigure(double value);

}  // namespace muster

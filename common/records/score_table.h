// scores.json, for people.
#pragma once

#include <string>

#include "common/base/json.h"
#include "common/cli/table.h"

namespace muster {

// "41.2 (38.0 to 44.1)", from the whole set's scores or a group's.
std::string ScoreWithInterval(const Json& group, const std::string& metric);
// What to rank by.
std::string DefaultMetric(const Json& scores);
// The main metrics for the whole set, each language and each task, under a row of headings.
Table ScoresByGroup(const Json& scores);
// Every metric with its signature, then ScoresByGroup if there are groups.
std::string FormatScores(const Json& scores);

}  // namespace muster

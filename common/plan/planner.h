// Picks a layout, and says what would make a job fit.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/os/files.h"
#include "common/plan/estimate.h"

namespace muster {

struct LayoutPlan {
  std::vector<Estimate> layouts;  // Those that fit first, each kind from the fastest.
  std::optional<Estimate> pick;
  std::string reason;  // For the pick; or, if nothing fits, what would help.
};

// "0.25s", "1m55s".
std::string FormatStep(const Estimate& estimate);

LayoutPlan MakePlan(const PlannedJob& job, const Hardware& hardware);

// The pick for each number of ranks up to the hardware's; past 8, only for powers of two and that
// one. Those on which nothing fits are left out.
std::map<int, Estimate> PickForFewerRanks(const PlannedJob& job, Hardware hardware);
// A warning, if the job's own layout is predicted to be much slower than fewer ranks would be.
std::string WhyFewerRanksWouldDo(const PlannedJob& job, const Hardware& hardware);

// For a job that names no layout: why it gets `shard: vocabulary`; empty if it keeps plain
// replicas. The answer depends on no machine and no data, so one job file still gives one model.
std::string WhyShardVocabulary(const JobSettings& settings, const Json& config, int64_t ranks);

// Why the job's own layout is sure not to fit, and what would; empty unless it is sure. Throws
// kInvalid if the model can't be divided so.
std::string WhyItCannotFit(const PlannedJob& job, const Hardware& hardware);

// The same on a cluster, from config.json alone. It leaves a job that no node suits to wait, and a
// faulty config to the trainer.
std::string WhyItCannotFit(const JobSettings& settings, const fs::path& config,
                           std::span<const v1::Node> nodes);

}  // namespace muster

// What a layout would cost. docs/parallelism.md gives the method, and how well it holds.
#pragma once

#include <algorithm>

#include "common/job/settings.h"
#include "common/plan/hardware.h"
#include "common/plan/workload.h"

namespace muster {

struct PlannedJob {
  JobSettings settings;
  TransformerSpec model;
  Workload workload;

  // With no workload, at the job's limits. The vocabulary is the one that the job ends up with.
  static PlannedJob Of(const JobSettings& settings, const Json& config,
                       const std::optional<Workload>& workload = std::nullopt);
};

// Memory is that of the rank that needs most.
struct Estimate {
  Parallelism layout;
  double memory_bytes = 0;  // On its device, at the peak.
  double least_bytes = 0;   // The part of that which is certain, and not a guess.
  double host_bytes =
      0;  // Beside that: a checkpoint's share, the best weights, any host optimiser.
  double snapshot_bytes = 0;  // Beside that, if there is room: two snapshots, of two shares each.
  double wire_bytes = 0;      // That a rank sends in a step, on average.
  double step_seconds = 0;
  bool recovers_live = false;  // A whole copy, or a snapshot, outlives any one rank.
  double redo_seconds = 0;     // The most work that is then done again, beyond the step in flight.

  bool FitsIn(const Hardware& hardware) const;
};

// How long after one snapshot the next is due, if taking and sending it took so long. They then
// have 7% of the link. Most of that time is in the background, so training loses less.
inline double SnapshotPeriod(double seconds) { return std::max(seconds / 0.07, 1.0); }

// The model must be divisible so, and the ranks must make whole replicas.
Estimate Predict(const PlannedJob& job, const Parallelism& layout, const Hardware& hardware);

}  // namespace muster

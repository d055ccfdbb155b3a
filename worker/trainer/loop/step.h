// This and all other work that takes a Group may throw Interrupted or GroupBroken.
#pragma once

#include <functional>
#include <vector>

#include "worker/trainer/loop/replica.h"
#include "worker/trainer/parallel/group.h"

namespace muster {

// What a rank thinks of saving now. The ranks pool their votes, so all save at the same step.
struct SaveVote {
  bool due = false;   // Enough time has passed, by any rank's clock.
  bool busy = false;  // Some rank is still writing or copying the last checkpoint.
};

struct StepOutcome {
  v1::StepMetrics metrics;
  SaveVote vote;
  std::vector<double> rank_seconds;  // What each rank spent on its own work.
  std::vector<double> rank_tokens;
};

// Called between pieces of work, as a sign of life. It may throw Interrupted.
using Pulse = std::function<void()>;

// The replica's state changes only after the last collective has succeeded. After an exception it
// must be abandoned.
StepOutcome TakeStep(Replica& replica, Group& group, SaveVote vote, const Pulse& pulse);

// This replica's part of these examples, then an empty micro-batch for each further pass that other
// replicas need it in.
std::vector<MicroBatch> OwnShare(const Replica& replica, std::span<const ExampleId> examples);

// A row from each rank, as Group::AllGather gives it.
using RankTable = std::vector<std::vector<double>>;
// Adds in rank order, so that every rank gets the same bits.
double Total(const RankTable& table, size_t column);

}  // namespace muster

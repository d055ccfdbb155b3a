// This and all other work with collectives may throw Interrupted or GroupBroken.
#pragma once

#include <vector>

#include "common/plan/parcels.h"
#include "worker/trainer/loop/rank.h"

namespace muster {

// What a rank thinks of saving now. The ranks pool their votes, so all save at the same step.
struct SaveVote {
  bool due = false;       // Enough time has passed, by any rank's clock.
  bool busy = false;      // Some rank is still writing or copying the last checkpoint.
  bool snapshot = false;  // Every rank is ready for the next snapshot.
};

struct StepOutcome {
  v1::StepMetrics metrics;
  SaveVote vote;
  std::vector<double> rank_seconds;  // What each rank spent on its own work.
  std::vector<double> head_seconds;  // Of that, in the head, if the job sums by parcel.
  std::vector<double> rank_tokens;   // Empty if the ranks can't be compared.
};

// The state changes only after the last collective has succeeded. After an exception the rank must
// Abandon. `stood_still` is how long a checkpoint held this step up. A job that sums by parcel
// shares the step by `speeds`, and brings those up to date.
StepOutcome TakeStep(Rank& rank, StepSpeeds& speeds, SaveVote vote, Seconds stood_still,
                     const Pulse& pulse);

}  // namespace muster

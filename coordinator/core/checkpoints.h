// Checkpoints are assembled from the ranks' parts, and pruned.
#pragma once

#include <string>

#include "coordinator/core/state.h"

namespace muster::core {

// The part's blobs are already on the coordinator's disk. The last rank's part commits the
// checkpoint.
void TakePart(Turn& turn, JobEntry& job, v1::Member& member, const v1::CheckpointPart& part);
// For a part that no checkpoint will have, or that one has taken up.
void ReleasePart(Turn& turn, const v1::CheckpointPart& part);
// Removes all but the latest `keep` and the best, and returns how many went.
int KeepCheckpoints(Turn& turn, JobEntry& job, int64_t keep);
void TakeFailedSave(Turn& turn, JobEntry& job, const std::string& cause);

// The job does without its latest checkpoint, whose pieces and metrics are kept.
void SetLatestAside(Turn& turn, JobEntry& job);
// For a job with no members. Whatever was missing may have come back.
void TakeBackCheckpoints(Turn& turn, JobEntry& job);
// Lets go of those up to `step`, which something sound has replaced.
void ReleaseSetAside(Turn& turn, JobEntry& job, int64_t step);

}  // namespace muster::core

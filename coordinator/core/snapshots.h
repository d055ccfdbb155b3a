// A divided model may have no second copy of a rank's part. Its ranks then keep snapshots of their
// state in each other's memory, and the job goes on from those.
#pragma once

#include <string>

#include "coordinator/core/state.h"

namespace muster::core {

// Whether a group of this many ranks is to keep snapshots.
bool NeedsSnapshots(const JobEntry& job, int ranks);
// Names, for each rank of the new group, the one that keeps the second copy of its share.
void ChooseKeepers(Turn& turn, JobEntry& job);
// A rank says that in `generation` the group took up the snapshot of `step`.
void TakeRestore(Turn& turn, JobEntry& job, int64_t generation, int64_t step);

// Whether it has a group, all of which has joined and none of which has lost contact.
bool IsAtWork(const JobEntry& job);
// Before a planned change of the group, has it take a fresh snapshot and stand by, so that no step
// is lost. Returns false, with nothing done, if the job couldn't then go on without those
// `leaving`.
bool HandOver(Turn& turn, JobEntry& job, const MemberFilter& leaving, const std::string& why);
// Ends that generation if every rank stands by, and drops those `leaving` if the others have the
// whole of the fresh snapshot.
void FinishHandOver(Turn& turn, JobEntry& job, const MemberFilter& leaving);

}  // namespace muster::core

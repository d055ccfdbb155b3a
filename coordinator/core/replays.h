// A job of `jobctl verify` replays a stretch between two checkpoints of another, and ends once it
// has saved the last step of that.
#pragma once

#include "coordinator/core/state.h"

namespace muster::core {

// Throws kNotFound unless the checkpoint that it starts from is still there.
void RequireStartOf(State& state, const v1::Replay& replay);
// For a job that has just been queued.
void BeginReplay(Turn& turn, JobEntry& job, const v1::Replay& replay);
// Whether the job is a replay, and goes no further than a checkpoint with this state.
bool EndsReplay(const JobEntry& job, const v1::LoopState& loop);
// Ends the job, as a success if the hashes agree.
void EndReplay(Turn& turn, JobEntry& job, uint64_t state_hash);

}  // namespace muster::core

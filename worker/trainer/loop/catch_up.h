#pragma once

#include "worker/trainer/loop/rank.h"

namespace muster {

// Brings every rank to the latest state that any holds. Returns false if a part of that is lost.
// training_state.h has the protocol.
bool CatchUp(Rank& rank, const Pulse& pulse);

// Gives every rank the `own` of rank `from`.
Progress ProgressFrom(Group& world, int from, const Progress& own);

}  // namespace muster

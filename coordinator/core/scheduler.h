#pragma once

#include "coordinator/core/state.h"

namespace muster::core {

// Moves every job towards what it should have: off drained nodes, into a group, up to its maximum.
// They go in the order of QueueOf. One that waits for
// busy slots holds back those behind it, so that small jobs can't starve a large one.
void Schedule(Turn& turn);

}  // namespace muster::core

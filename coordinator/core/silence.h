// A node that falls silent is dead, or it is the coordinator that can't hear. Only a node that was
// heard all along can tell the two apart.
#pragma once

#include "coordinator/core/state.h"

namespace muster::core {

bool HeardLately(const Turn& turn, const NodeEntry& node);
// Marks silent nodes as lost, and takes their ranks once the coordinator's own link is cleared.
void WatchSilence(Turn& turn);

}  // namespace muster::core

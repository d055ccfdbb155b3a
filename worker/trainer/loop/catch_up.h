#pragma once

#include "worker/trainer/loop/step.h"

namespace muster {

// Brings every rank to the latest state that any holds. Returns false if a part of that is lost.
bool CatchUp(Replica& replica, Group& group, const Pulse& pulse);

}  // namespace muster

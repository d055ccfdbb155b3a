#pragma once

#include "coordinator/core/state.h"

namespace muster::core {

// Everything that the node should be running and keeping.
v1::Orders NextOrders(Turn& turn, NodeEntry& node);

}  // namespace muster::core

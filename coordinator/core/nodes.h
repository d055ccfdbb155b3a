// Nodes come and go.
#pragma once

#include <string>

#include "coordinator/core/state.h"

namespace muster::core {

void Handle(Turn& turn, const WorkerHello& event);
void Handle(Turn& turn, const WorkerHungUp& event);
void Handle(Turn& turn, const DrainNode& request);
void Handle(Turn& turn, const ForgetNode& request);

// Call for every message from the node.
void HearFrom(Turn& turn, NodeEntry& node);
void EndQuarantines(Turn& turn);
// `how` completes a sentence that starts with the node's name.
void MarkLost(Turn& turn, NodeEntry& node, const std::string& how);
void LoseRanks(Turn& turn, NodeEntry& node, const std::string& how, bool charge = true);
// Does both.
void LoseNode(Turn& turn, NodeEntry& node, const std::string& how);
// A rank of `job` died there. Quarantines a node where that keeps happening.
void CountDeath(Turn& turn, NodeEntry& node, const JobEntry& job);

// Readings are written only along with some other change. HearFrom acts on them.
void TakeHealth(const Turn& turn, NodeEntry& node, const v1::Health& health);

}  // namespace muster::core

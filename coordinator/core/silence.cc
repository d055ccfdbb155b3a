#include "coordinator/core/silence.h"

#include <algorithm>

#include "coordinator/core/nodes.h"

namespace muster::core {
namespace {

// Workers report every second, so those that are cut off together were last heard this far apart.
constexpr Duration kTogether{2'000};

// The earliest times since which some node has been heard with no break.
struct Witnesses {
  std::optional<Duration> any;
  std::optional<Duration> remote;  // On another machine than the coordinator's.
};

bool IsRemote(const Turn& turn, const NodeEntry& node) {
  return node.record.machine() != turn.state.settings.own_machine;
}

Witnesses FindWitnesses(const Turn& turn) {
  Witnesses found;
  for (const auto& [name, node] : turn.state.nodes) {
    if (!node.connected || !HeardLately(turn, node)) continue;
    found.any = std::min(found.any.value_or(Duration::max()), node.heard_since);
    if (IsRemote(turn, node))
      found.remote = std::min(found.remote.value_or(Duration::max()), node.heard_since);
  }
  return found;
}

// A rank that is heard can't reach its silent peer either, whichever link is at fault.
bool HoldsUpAHeardRank(const Turn& turn, const NodeEntry& node) {
  return std::ranges::any_of(turn.ActiveJobs(), [&](const JobEntry* job) {
    const auto& members = job->record.members();
    return std::ranges::count(members, node.record.name(), &v1::Member::node) > 0 &&
           std::ranges::any_of(members, [&](const v1::Member& member) {
             return turn.Node(member.node()).connected;
           });
  });
}

bool IsAtFault(const Turn& turn, const NodeEntry& node, const Witnesses& witnesses) {
  const Settings& settings = turn.state.settings;
  const auto clears_us = [&](const std::optional<Duration>& since) {
    return since &&
           (*since <= node.last_heard + kTogether || turn.now.steady - *since >= settings.regain);
  };
  // Workers on our own machine are heard even while its link is down.
  return clears_us(witnesses.remote) ||
         (clears_us(witnesses.any) &&
          (!IsRemote(turn, node) || turn.now.steady - node.last_heard >= settings.cut_off ||
           HoldsUpAHeardRank(turn, node)));
}

bool HungUpAlone(const Turn& turn, const NodeEntry& node) {
  return node.hung_up && std::ranges::none_of(turn.state.nodes, [&](const auto& other) {
           return &other.second != &node &&
                  std::chrono::abs(other.second.last_heard - node.last_heard) <= kTogether;
         });
}

}  // namespace

bool HeardLately(const Turn& turn, const NodeEntry& node) {
  return turn.now.steady - node.last_heard < kTogether;
}

void WatchSilence(Turn& turn) {
  std::optional<Witnesses> witnesses;
  for (auto& [name, node] : turn.state.nodes) {
    if (node.record.state() != v1::LOST && turn.now.steady >= node.lost_at) {
      MarkLost(turn, node, node.hung_up ? "closed its connection" : "stopped answering");
      node.in_doubt = true;
      if (HungUpAlone(turn, node)) LoseRanks(turn, node, node.record.reason());
    }
    if (!node.in_doubt || turn.now.steady < node.lost_at) continue;
    if (!witnesses) witnesses = FindWitnesses(turn);
    if (IsAtFault(turn, node, *witnesses)) LoseRanks(turn, node, node.record.reason());
  }
}

}  // namespace muster::core

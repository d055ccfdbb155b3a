#include "coordinator/core/nodes.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "common/base/units.h"
#include "coordinator/core/blame.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/replicas.h"
#include "coordinator/core/silence.h"

namespace muster::core {
namespace {

// For a node that is not lost, derives the state from what else is known.
void RefreshState(Turn& turn, NodeEntry& node) {
  std::pair<v1::NodeState, std::string> next = {v1::READY, ""};
  if (node.leaving) {
    next = {v1::DRAINED, "is shutting down"};
  } else if (node.record.drained()) {
    next = {v1::DRAINED, "is drained until `jobctl undrain`"};
  } else if (!node.record.health().problem().empty()) {
    next = {v1::QUARANTINED, node.record.health().problem()};
  } else if (node.quarantined_until) {
    next = {v1::QUARANTINED,
            "is quarantined, because ranks kept dying on it; `jobctl undrain` lifts that"};
  }
  if (next == std::pair(node.record.state(), node.record.reason())) return;
  turn.Change(node).set_state(next.first);
  node.record.set_reason(next.second);
  turn.Note(node, Lower(v1::NodeState_Name(next.first)),
            next.second.empty() ? "is ready" : next.second);
}

// The worker has been told things that this database has no record of. Its ranks may be generations
// ahead, and the metrics that it was told to forget are gone.
void RestartForgottenRanks(Turn& turn, const NodeEntry& node) {
  turn.Note(node, "warning", "had newer orders than the database, which must be an older copy");
  for (JobEntry* job : turn.ActiveJobs()) {
    if (std::ranges::count(job->record.members(), node.record.name(), &v1::Member::node) > 0)
      Recover(
          turn, *job, Everyone,
          "the coordinator's database was put back from an older copy, so the ranks start again",
          /*charge=*/false);
  }
}

void ForgetRefusals(Turn& turn, const NodeEntry& node) {
  for (JobEntry* job : turn.ActiveJobs()) job->refusals.erase(node.record.name());
}

}  // namespace

void Handle(Turn& turn, const WorkerHello& event) {
  const v1::Hello& hello = event.hello;
  if (hello.name().empty() || hello.name().size() > 100 || hello.slots() < 1 ||
      hello.slots() > 1024) {
    FailInvalid("a worker needs a name of 1 to 100 bytes, and 1 to 1024 slots");
  }
  if (hello.ByteSizeLong() > 1 << 16)
    FailInvalid("a worker's labels and names are at most 64 KiB in all");
  const bool known = turn.state.nodes.contains(hello.name());
  NodeEntry& node = turn.state.nodes[hello.name()];
  if (node.connected && node.record.identity() != hello.identity()) {
    Fail(ErrorKind::kRefused, "another worker is connected as {}; choose another --name",
         Quoted(hello.name()));
  }
  // A worker that was restarted gets in once its old stream has closed or fallen silent.
  if (node.connected && node.record.incarnation() != hello.incarnation()) {
    Fail(ErrorKind::kRefused,
         "another worker is connected as {}, and this one's --state-dir is a copy of its; remove "
         "the file `identity` from the copy, or choose another --name",
         Quoted(hello.name()));
  }
  node.record.set_name(hello.name());
  v1::Node& record = turn.Change(node);
  if (record.incarnation() != hello.incarnation()) {
    if (known) LoseRanks(turn, node, "was restarted", /*charge=*/hello.revision() == 0);
    ForgetRefusals(turn, node);
    record.set_journal_ack(0);
    node.leaving = false;
    node.unable.clear();
    turn.Note(node, "joined",
              std::format("joined with {} ({})", Count(hello.slots(), "slot"),
                          hello.platform().hardware()));
  } else if (hello.revision() > record.revision()) {
    RestartForgottenRanks(turn, node);
  }
  // The next orders raise it, past anything that an older copy of the database may have sent.
  record.set_revision(std::max(record.revision(), hello.revision()));
  node.last_orders.clear();
  record.set_identity(hello.identity());
  record.set_incarnation(hello.incarnation());
  record.set_machine(hello.machine());
  record.set_blob_address(hello.blob_address());
  record.set_slots(hello.slots());
  record.set_price(std::isfinite(hello.price()) ? std::max(hello.price(), 0.0) : 0);
  *record.mutable_platform() = hello.platform();
  *record.mutable_labels() = hello.labels();
  record.set_version(hello.version());
  TakeHealth(turn, node, hello.health());
  node.report_sequence = 0;
  HearFrom(turn, node);
}

void Handle(Turn& turn, const WorkerHungUp& event) {
  NodeEntry& node = turn.Node(event.node);
  node.connected = false;
  node.hung_up = true;
  if (node.leaving) LoseNode(turn, node, "was shut down");
}

void Handle(Turn& turn, const DrainNode& request) {
  NodeEntry& node = turn.Node(request.node);
  if (node.record.state() == v1::LOST && node.record.drained() != request.drained)
    turn.Note(
        node, request.drained ? "drained" : "undrained",
        request.drained ? "will be drained if it comes back" : "may take ranks if it comes back");
  turn.Change(node).set_drained(request.drained);
  if (!request.drained) {
    node.quarantined_until.reset();
    node.deaths.clear();
    ForgetRefusals(turn, node);
  }
  if (node.record.state() != v1::LOST) RefreshState(turn, node);
}

void Handle(Turn& turn, const ForgetNode& request) {
  NodeEntry& node = turn.Node(request.node);
  if (node.record.state() != v1::LOST) {
    Fail(ErrorKind::kRefused,
         "{} is {}, and only a lost node can be forgotten; stop its worker first", request.node,
         v1::NodeState_Name(node.record.state()));
  }
  LoseRanks(turn, node, "was forgotten");
  for (const int64_t id : turn.state.index.On(request.node))
    ForgetCopies(turn.Change(turn.state.jobs.at(id)), request.node);
  ForgetRefusals(turn, node);
  turn.Note(node, "forgotten", "was forgotten");
  turn.effects.rows.forgotten_nodes.push_back(request.node);
  turn.nodes_to_order.erase(request.node);
  turn.state.nodes.erase(request.node);
}

void HearFrom(Turn& turn, NodeEntry& node) {
  node.connected = true;
  node.hung_up = false;
  node.in_doubt = false;
  if (!HeardLately(turn, node)) node.heard_since = turn.now.steady;
  node.last_heard = turn.now.steady;
  node.lost_at = turn.now.steady + turn.state.settings.node_silence;
  node.record.set_last_seen_time(turn.now.wall);  // Not worth a write by itself.
  RefreshState(turn, node);
  turn.nodes_to_order.insert(node.record.name());
}

void TakeHealth(const Turn& turn, NodeEntry& node, const v1::Health& health) {
  *node.record.mutable_health() = health;
  node.record.set_clock_offset(health.time() == 0 ? 0 : health.time() - turn.now.wall);
}

void EndQuarantines(Turn& turn) {
  for (auto& [name, node] : turn.state.nodes) {
    if (node.record.state() == v1::LOST || !node.quarantined_until ||
        turn.now.steady < *node.quarantined_until)
      continue;
    node.quarantined_until.reset();
    RefreshState(turn, node);
  }
}

void MarkLost(Turn& turn, NodeEntry& node, const std::string& how) {
  if (node.record.state() == v1::LOST) return;
  node.connected = false;
  turn.Change(node).set_state(v1::LOST);
  node.record.set_reason(how);
  turn.Note(node, "lost", how);
}

void LoseRanks(Turn& turn, NodeEntry& node, const std::string& how, bool charge) {
  node.in_doubt = false;
  const auto here = [&](const v1::Member& member) { return member.node() == node.record.name(); };
  for (JobEntry* job : turn.ActiveJobs()) {
    std::vector<std::string> ranks;
    for (const v1::Member& member : job->record.members()) {
      if (here(member) && member.rank() >= 0) ranks.push_back(std::to_string(member.rank()));
    }
    if (ranks.empty()) {
      DropMembers(turn, *job, here);
      continue;
    }
    // Nodes that fall together, as in a power cut, are found one by one but are one failure.
    const bool same_failure = job->failed_at && node.last_report <= job->failed_at;
    const std::string cause = std::format("lost rank{} {}: {} {}", ranks.size() > 1 ? "s" : "",
                                          Join(ranks), node.record.name(), how);
    if (charge && !same_failure) BlameDeath(turn, *job, node, how);
    Recover(turn, *job, here, cause, charge && !same_failure);
  }
}

void LoseNode(Turn& turn, NodeEntry& node, const std::string& how) {
  MarkLost(turn, node, how);
  LoseRanks(turn, node, how);
}

void CountDeath(Turn& turn, NodeEntry& node, const JobEntry& job) {
  const Settings& settings = turn.state.settings;
  node.deaths.push_back(turn.now.steady);
  while (turn.now.steady - node.deaths.front() > settings.death_window) node.deaths.pop_front();
  int64_t slots_elsewhere = 0;
  for (const auto& [name, other] : turn.state.nodes) {
    if (&other != &node && other.TakesWork()) slots_elsewhere += other.record.slots();
  }
  // The fault may be the job's own, so a quarantine never takes a node that the job can't do
  // without.
  if (node.deaths.size() < settings.deaths_for_quarantine ||
      slots_elsewhere < job.settings.resources.min_ranks)
    return;
  node.deaths.clear();
  node.quarantined_until = turn.now.steady + settings.quarantine;
  RefreshState(turn, node);
}

}  // namespace muster::core

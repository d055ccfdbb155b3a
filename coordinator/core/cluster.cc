#include "coordinator/core/cluster.h"

#include <ranges>

#include "coordinator/core/backups.h"
#include "coordinator/core/blame.h"
#include "coordinator/core/inputs.h"
#include "coordinator/core/jobs.h"
#include "coordinator/core/nodes.h"
#include "coordinator/core/orders.h"
#include "coordinator/core/owners.h"
#include "coordinator/core/replicas.h"
#include "coordinator/core/reports.h"
#include "coordinator/core/scheduler.h"
#include "coordinator/core/silence.h"
#include "coordinator/core/watchdog.h"

namespace muster::core {
namespace {

// Time in which the coordinator itself stood still is no evidence against anyone else.
void ForgiveOwnPause(State& state, Duration now) {
  const Duration gap = now - std::exchange(state.last_input, now);
  if (gap < std::chrono::seconds(1)) return;
  for (auto& [name, node] : state.nodes) {
    node.lost_at = std::max(node.lost_at, now + state.settings.node_silence);
    node.last_heard += gap;
    node.heard_since += gap;
  }
  for (auto& [id, job] : state.jobs) {
    job.last_activity += gap;
    job.dissolved_at += gap;
    job.broken_at.reset();
  }
}

void Handle(Turn& turn, const Tick& /*tick*/) {
  WatchSilence(turn);
  EndQuarantines(turn);
  CountUsage(turn);
}

void Handle(Turn& turn, const Announce& news) { turn.NoteOfCluster(news.kind, news.message); }

// Deciding looks at every active job, and a large cluster's workers speak a thousand times a
// second.
bool CallsForDecisions(const Turn& turn, const Input& input) {
  const bool is_report = std::holds_alternative<WorkerReport>(input);
  if (!is_report && !std::holds_alternative<WorkerHello>(input) &&
      !std::holds_alternative<WorkerHungUp>(input))
    return true;
  return turn.state.nodes.size() < turn.state.settings.large_cluster &&
         (turn.stirred || !is_report);
}

}  // namespace

Cluster::Cluster(const StoredState& stored, Time now, const Settings& settings)
    : state_{.settings = settings,
             .last_job_id = stored.last_job_id,
             .last_input = now.steady,
             .usage_counted = now.steady,
             .usage_written = now.steady} {
  for (const v1::Owner& owner : stored.owners) state_.owners[owner.name()] = owner;
  for (const v1::Job& job : stored.jobs) {
    state_.jobs[job.id()] = {
        .record = job, .last_activity = now.steady, .dissolved_at = now.steady};
    state_.index.Update(job);
    state_.owners[job.owner()].set_name(job.owner());
  }
  for (const v1::Node& record : stored.nodes) {
    NodeEntry& node = state_.nodes[record.name()] = {.record = record,
                                                     .lost_at = now.steady + settings.reconnect};
    if (record.state() != v1::LOST) node.last_heard = now.steady;
    if (record.state() == v1::QUARANTINED && record.health().problem().empty())
      node.quarantined_until = now.steady + settings.quarantine;
  }
  for (const int64_t id : state_.index.active()) {
    for (const v1::Member& member : Job(id).members()) {
      NodeEntry& node = state_.nodes.at(member.node());
      node.in_doubt = node.record.state() == v1::LOST;
      node.last_heard = now.steady;
    }
  }
}

Effects Cluster::Apply(const Input& input, Time now, const Actor& by) {
  ForgiveOwnPause(state_, now.steady);
  Turn turn{state_, now, by};
  std::visit([&](const auto& event) { Handle(turn, event); }, input);
  turn.by = {};
  if (CallsForDecisions(turn, input)) {
    for (JobEntry* job : turn.ActiveJobs()) WatchJob(turn, *job);
    for (JobEntry* job : turn.ActiveJobs()) FollowSourceJobs(turn, *job);
    for (JobEntry* job : turn.ActiveJobs()) RetryAvoidedNodes(turn, *job);
    Schedule(turn);
  }
  if (std::holds_alternative<Tick>(input)) Replicate(turn);

  for (const int64_t id : turn.changed_jobs)
    state_.index.Update(turn.effects.rows.jobs.emplace_back(state_.jobs.at(id).record));
  for (const std::string& name : turn.nodes_to_order) {
    NodeEntry& node = state_.nodes.at(name);
    if (node.connected) turn.effects.orders[name] = NextOrders(turn, node);
  }
  for (const std::string& name : turn.changed_nodes)
    turn.effects.rows.nodes.push_back(state_.nodes.at(name).record);
  for (const std::string& name : turn.changed_owners)
    turn.effects.rows.owners.push_back(state_.owners.at(name));
  return std::move(turn.effects);
}

const v1::Job& Cluster::Job(int64_t id) const { return FindJob(state_, id).record; }

std::vector<v1::Job> Cluster::JobsAfter(int64_t id, size_t limit) const {
  std::vector<v1::Job> jobs;
  for (auto next = state_.jobs.upper_bound(id); next != state_.jobs.end() && jobs.size() < limit;
       ++next) {
    jobs.push_back(next->second.record);
  }
  return jobs;
}

std::vector<v1::Node> Cluster::Nodes() const {
  std::map<std::string, int> used;
  for (const int64_t id : state_.index.active()) {
    for (const v1::Member& member : Job(id).members()) ++used[member.node()];
  }
  std::vector<v1::Node> nodes;
  for (const auto& [name, node] : state_.nodes)
    nodes.emplace_back(node.record).set_used_slots(used[name]);
  return nodes;
}

std::vector<v1::Owner> Cluster::Owners() const {
  std::vector<v1::Owner> owners;
  owners.reserve(state_.owners.size());
  for (const auto& [name, owner] : state_.owners) owners.push_back(Owner(name));
  return owners;
}

v1::Owner Cluster::Owner(const std::string& name) const {
  v1::Owner owner = state_.owners.contains(name) ? state_.owners.at(name) : v1::Owner();
  owner.set_name(name);
  owner.set_stored_bytes(state_.index.StoredBytes(name));
  return owner;
}

std::vector<v1::Job> Cluster::JobsAwaitingHub() const {
  std::vector<v1::Job> jobs;
  for (const int64_t id : state_.index.active()) {
    if (const v1::Job& job = Job(id);
        job.generation() == 0 && AwaitsHub(state_.jobs.at(id).settings, job.inputs()))
      jobs.push_back(job);
  }
  return jobs;
}

void Cluster::VisitJobs(const std::function<bool(const v1::Job&)>& visit) const {
  for (const auto& [id, job] : std::views::reverse(state_.jobs)) {
    if (!visit(job.record)) return;
  }
}

}  // namespace muster::core

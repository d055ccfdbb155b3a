#include "coordinator/core/state.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/records.h"
#include "common/records/snapshots.h"

namespace muster::core {

bool JobEntry::HasState(const MemberFilter& leaving) const {
  const int parts = layout().shard == Sharding::kNone ? layout().replica_size()
                                                      : std::max(record.last_world_size(), 1);
  std::set<int> held;
  for (const v1::Member& member : record.members()) {
    // A spare has no known part, unless there is only one.
    if (member.has_state() && member.rank() % parts >= 0 && !(leaving && leaving(member)))
      held.insert(member.rank() % parts);
  }
  return std::ssize(held) >= parts;
}

bool JobEntry::HasSnapshot(const MemberFilter& leaving, int64_t generation) const {
  std::vector<v1::SnapshotShares> held;
  for (const v1::Member& member : record.members()) {
    if (!leaving || !leaving(member))
      held.insert(held.end(), member.snapshots().begin(), member.snapshots().end());
  }
  const auto latest = LatestWholeSnapshot(held);
  return latest && latest->generation() >= generation;
}

int64_t JobEntry::CheckpointStep() const { return CheckpointStepOf(record); }

const Refusal* JobEntry::Avoids(const std::string& node) const {
  const auto found = refusals.find(node);
  return found != refusals.end() && found->second.active ? &found->second : nullptr;
}

std::string JobEntry::TagOf(const v1::Member& member) const {
  return std::format("{}_{}", record.lineage(), member.since_time());
}

v1::Member* JobEntry::FindMember(const std::string& node, int64_t launch, const std::string& tag) {
  for (v1::Member& member : *record.mutable_members()) {
    if (member.launch() == launch && member.node() == node && (tag.empty() || tag == TagOf(member)))
      return &member;
  }
  return nullptr;
}

v1::Phase JobEntry::PhaseOf(const v1::Member& member) const {
  const auto found = progress.find(member.launch());
  if (found == progress.end()) return v1::FETCHING;
  const v1::Phase phase = found->second.phase();
  return found->second.generation() == record.generation() ? phase : std::min(phase, v1::STANDBY);
}

v1::Job& Turn::Change(JobEntry& job) {
  changed_jobs.insert(job.id());
  return job.record;
}

v1::Node& Turn::Change(NodeEntry& node) {
  changed_nodes.insert(node.record.name());
  return node.record;
}

v1::Owner& Turn::ChangeOwner(const std::string& name) {
  changed_owners.insert(name);
  v1::Owner& owner = state.owners[name];
  owner.set_name(name);
  return owner;
}

void Turn::Note(const JobEntry& job, const std::string& kind, const std::string& message) {
  stirred = true;
  v1::Event& event = effects.rows.events.emplace_back();
  event.set_time(now.wall);
  event.set_job(job.id());
  event.set_generation(job.record.generation());
  event.set_step(job.record.step());
  event.set_kind(kind);
  event.set_message(message);
  event.set_by(by.name);
}

void Turn::Note(const NodeEntry& node, const std::string& kind, const std::string& message) {
  NoteOfCluster(kind, std::format("{} {}", node.record.name(), message));
  effects.rows.events.back().add_nodes(node.record.name());
}

void Turn::NoteOfCluster(const std::string& kind, const std::string& message) {
  Note(JobEntry(), kind, message);
}

void Turn::SetReason(JobEntry& job, const std::string& reason) {
  if (job.record.reason() != reason) Change(job).set_reason(reason);
}

void Turn::OrderMembers(const JobEntry& job) {
  for (const v1::Member& member : job.record.members()) nodes_to_order.insert(member.node());
}

NodeEntry& Turn::Node(const std::string& name) const {
  const auto found = state.nodes.find(name);
  if (found == state.nodes.end()) {
    Fail(ErrorKind::kNotFound, "there is no node {}; `jobctl nodes` shows them", Quoted(name));
  }
  return found->second;
}

std::vector<JobEntry*> Turn::ActiveJobs() const {
  JobIndex::Ids ids = state.index.active();
  ids.insert(changed_jobs.begin(), changed_jobs.end());
  std::vector<JobEntry*> active;
  for (const int64_t id : ids) {
    if (JobEntry& job = state.jobs.at(id); job.Active()) active.push_back(&job);
  }
  return active;
}

bool Everyone(const v1::Member& /*member*/) { return true; }

bool HoldsAnything(const v1::Member& member) {
  return member.has_state() || !member.snapshots().empty();
}

MemberFilter Only(const v1::Member& member) {
  return [launch = member.launch()](const v1::Member& other) { return other.launch() == launch; };
}

std::string Describe(const v1::Member& member) {
  if (member.rank() < 0) return "the spare on " + member.node();
  return std::format("rank {} on {}", member.rank(), member.node());
}

}  // namespace muster::core

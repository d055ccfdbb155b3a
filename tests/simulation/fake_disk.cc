#include "tests/simulation/fake_disk.h"

#include <algorithm>
#include <format>
#include <stdexcept>

#include "common/job/layout_keys.h"
#include "common/records/records.h"

namespace muster::simulation {

void Require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(std::string("violated: ") + what);
}

void FakeDisk::Commit(const core::Rows& rows) {
  for (const v1::Node& node : rows.nodes) nodes_[node.name()] = node;
  for (const v1::Owner& owner : rows.owners) owners[owner.name()] = owner;
  events.insert(events.end(), rows.events.begin(), rows.events.end());
  for (const auto& [job, row] : rows.metrics) {
    // The ranks may have gone back to a snapshot in this very turn.
    if (rows.drop_metrics_after.contains(job) && jobs[job].set_aside().empty())
      metric_rows_[job] = std::min(metric_rows_[job], row.step() - 1);
    // Steps that led to a checkpoint that is set aside are written over.
    const bool again = !jobs[job].set_aside().empty() && row.step() <= metric_rows_[job];
    Require(again || row.step() == ++metric_rows_[job], "metrics have no gap or repeat");
  }
  for (const auto& [job, step] : rows.drop_metrics_after)
    metric_rows_[job] = std::min(metric_rows_[job], step);
  std::set<std::string> growing;
  for (const v1::Job& job : rows.jobs) {
    CheckJob(job);
    if (job.launches() > jobs[job.id()].launches()) growing.insert(job.owner());
    jobs[job.id()] = job;
    last_job_id_ = std::max(last_job_id_, job.id());
  }
  for (const int64_t id : rows.deleted_jobs) jobs.erase(id);
  for (const std::string& name : rows.forgotten_nodes) nodes_.erase(name);
  if (!rows.jobs.empty()) CheckSlots();
  CheckLimits(growing);
}

core::StoredState FakeDisk::Load() const {
  core::StoredState state{.last_job_id = last_job_id_};
  for (const auto& [id, job] : jobs) state.jobs.push_back(job);
  for (const auto& [name, node] : nodes_) state.nodes.push_back(node);
  for (const auto& [name, owner] : owners) state.owners.push_back(owner);
  return state;
}

void FakeDisk::RequireEqual(const core::Cluster& cluster) const {
  for (const auto& [id, job] : jobs) {
    Require(cluster.Job(id).SerializeAsString() == job.SerializeAsString(),
            "every change is written");
  }
}

void FakeDisk::CheckJob(const v1::Job& job) {
  const v1::Job& before = jobs[job.id()];
  Require(job.generation() >= before.generation(), "the generation never falls");
  Require(before.state() != v1::SUCCEEDED || job.state() == v1::SUCCEEDED, "success is final");
  Require(LastKeptStep(job) == metric_rows_[job.id()], "every finished step has its metrics");
  CheckCheckpoints(before, job);
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    Require(checkpoint.manifest().loop().step() <= job.step(),
            "no checkpoint is of a step that was thrown away");
  }
  if (job.state() >= v1::PAUSED) Require(job.members().empty(), "a stopped job has no process");
  if (job.state() == v1::SUCCEEDED) {
    Require(job.result().weights_sha256() ==
                    std::format("{} after {}", job.spec().name(), job.spec().train().steps()) &&
                job.step() == job.total_steps(),
            "a job succeeds only after its last step, and with its own weights");
  }
  for (const v1::Member& member : job.members()) {
    Require(member.launch() <= before.launches() || nodes_.at(member.node()).state() == v1::READY,
            "a process starts only on a node that is ready");
  }
  if (job.world_size() == 0) return;
  const auto& wanted = job.spec().resources().ranks();
  Require(job.world_size() % LayoutOf(job.spec()).replica_size() == 0, "ranks make whole replicas");
  Require(job.world_size() <= wanted.max() && (job.saving() || job.world_size() >= wanted.min()),
          "a group is of an allowed size");
  std::vector<int64_t> launches;
  for (int i = 0; i < job.members_size(); ++i) {
    Require(job.members(i).rank() == (i < job.world_size() ? i : -1), "each rank is given once");
    if (i < job.world_size()) launches.push_back(job.members(i).launch());
  }
  Require(
      groups_.emplace(std::pair(job.id(), job.generation()), launches).first->second == launches,
      "a generation has one group");
}

bool FakeDisk::HasLostShard(const v1::Checkpoint& checkpoint) const {
  return std::ranges::any_of(checkpoint.manifest().shards(), [&](const v1::Blob& shard) {
    return lost_blobs.contains(shard.sha256());
  });
}

void FakeDisk::CheckCheckpoints(const v1::Job& before, const v1::Job& job) const {
  if (job.state() == v1::SUCCEEDED) return;
  const auto furthest = [](const v1::Job& of) {
    return of.set_aside().empty() ? CheckpointStepOf(of)
                                  : of.set_aside().rbegin()->manifest().loop().step();
  };
  Require(furthest(job) >= furthest(before), "a checkpoint goes only when a later one is there");
  if (CheckpointStepOf(job) < CheckpointStepOf(before))
    Require(HasLostShard(*before.checkpoints().rbegin()),
            "only a checkpoint that is lost is set aside");
  if (job.checkpoints_size() > before.checkpoints_size() && before.set_aside().empty())
    Require(job.checkpoints_size() <= job.spec().checkpoint().keep() + 1, "checkpoints are pruned");
}

void FakeDisk::CheckSlots() const {
  std::set<std::pair<std::string, int>> taken;
  for (const auto& [id, job] : jobs) {
    for (const v1::Member& member : job.members()) {
      Require(taken.emplace(member.node(), member.slot()).second, "no slot is given twice");
      const v1::Node& node = nodes_.at(member.node());
      Require(member.slot() < node.slots(), "a member's slot exists");
    }
  }
}

void FakeDisk::CheckLimits(const std::set<std::string>& growing) const {
  for (const std::string& name : growing) {
    if (!owners.contains(name) || !owners.at(name).limits().has_slots()) continue;
    int64_t held = 0;
    for (const auto& [id, job] : jobs) held += job.owner() == name ? job.members_size() : 0;
    Require(held <= owners.at(name).limits().slots(), "no one gets a slot past their limit");
  }
}

}  // namespace muster::simulation

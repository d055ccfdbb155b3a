#include "coordinator/core/replicas.h"

#include <algorithm>

#include "common/records/records.h"

namespace muster::core {
namespace {

using Copies = google::protobuf::RepeatedPtrField<v1::Checkpoint::Copy>;

// Jobs that have ended take turns, as there may be thousands.
constexpr size_t kEndedJobsPerTick = 20;

// Blobs that are copied together. A copy's `shard` is a place in `blobs`.
struct Replicated {
  std::vector<v1::Blob> blobs;
  Copies* copies = nullptr;
  bool lasting = false;
};

std::vector<v1::Blob> ResultBlobs(const v1::Job& job) {
  std::vector<v1::Blob> blobs;
  for (const v1::File& file : FilesOf(job.result())) blobs.push_back(file.blob());
  return blobs;
}

std::vector<Replicated> ReplicatedOf(v1::Job& job) {
  if (job.state() == v1::SUCCEEDED) return {{ResultBlobs(job), job.mutable_result_copies(), true}};
  std::vector<Replicated> all;
  for (v1::Checkpoint& checkpoint : *job.mutable_checkpoints()) {
    const auto& shards = checkpoint.manifest().shards();
    all.push_back({{shards.begin(), shards.end()}, checkpoint.mutable_copies()});
  }
  return all;
}

void AddCopy(Copies& copies, int shard, const std::string& node, bool on_disk) {
  v1::Checkpoint::Copy& copy = *copies.Add();
  copy.set_shard(shard);
  copy.set_node(node);
  copy.set_on_disk(on_disk);
}

// Results pile up for as long as jobs are kept, and must leave a worker room to train.
bool HasRoomForResult(const v1::Node& node, const v1::Blob& blob) {
  const v1::Health& health = node.health();
  return health.disk_bytes() == 0 ||
         health.free_disk_bytes() >=
             blob.size() + std::min<uint64_t>(health.disk_bytes() / 5, 10'000'000'000);
}

// The node that should keep one more copy of the blob, if one is needed and there is one.
const NodeEntry* NextHolder(const State& state, const Replicated& group, int shard,
                            int64_t replicas) {
  std::set<std::string> holders;
  std::set<std::string> machines = {state.settings.own_machine};
  int64_t copies = 1;
  for (const v1::Checkpoint::Copy& copy : *group.copies) {
    if (copy.shard() != shard) continue;
    holders.insert(copy.node());
    // A lost node's copy stays on record, in case the node comes back.
    const v1::Node& node = state.nodes.at(copy.node()).record;
    if (node.state() == v1::LOST) continue;
    machines.insert(node.machine());
    ++copies;
  }
  if (std::ssize(machines) >= replicas) return nullptr;
  const v1::Blob& blob = group.blobs[shard];
  const NodeEntry* on_known_machine = nullptr;
  for (const auto& [name, node] : state.nodes) {
    if (!node.TakesWork() || holders.contains(name) || node.unable.contains(blob.sha256()) ||
        (group.lasting && !HasRoomForResult(node.record, blob)))
      continue;
    if (!machines.contains(node.record.machine())) return &node;
    on_known_machine = &node;
  }
  return copies < replicas ? on_known_machine : nullptr;
}

void ReplicateJob(Turn& turn, JobEntry& job) {
  const int64_t replicas = job.settings.checkpoint.replicas;
  for (const Replicated& group : ReplicatedOf(job.record)) {
    for (int shard = 0; shard < std::ssize(group.blobs); ++shard) {
      while (const NodeEntry* node = NextHolder(turn.state, group, shard, replicas)) {
        turn.Change(job);
        AddCopy(*group.copies, shard, node->record.name(), false);
        turn.nodes_to_order.insert(node->record.name());
      }
    }
  }
}

}  // namespace

std::vector<Holding> HoldingsOf(const v1::Job& job) {
  std::vector<Holding> holdings;
  for (const auto* checkpoints : {&job.checkpoints(), &job.set_aside()}) {
    for (const v1::Checkpoint& checkpoint : *checkpoints) {
      for (const v1::Checkpoint::Copy& copy : checkpoint.copies())
        holdings.push_back({checkpoint.manifest().shards(copy.shard()), copy});
    }
  }
  const std::vector<v1::Blob> results = ResultBlobs(job);
  for (const v1::Checkpoint::Copy& copy : job.result_copies())
    holdings.push_back({results.at(copy.shard()), copy});
  return holdings;
}

void KeepShard(const v1::Job& job, v1::Checkpoint& checkpoint, int shard, const std::string& node) {
  if (job.spec().checkpoint().replicas() > 1)
    AddCopy(*checkpoint.mutable_copies(), shard, node, true);
}

void KeepResult(v1::Job& job, const v1::Node& node) {
  for (v1::Checkpoint& checkpoint : *job.mutable_checkpoints()) checkpoint.clear_copies();
  const std::vector<v1::Blob> blobs = ResultBlobs(job);
  for (int place = 0; place < std::ssize(blobs); ++place) {
    if (job.spec().checkpoint().replicas() > 1 && HasRoomForResult(node, blobs[place]))
      AddCopy(*job.mutable_result_copies(), place, node.name(), true);
  }
}

void ForgetCopies(v1::Job& job, const std::string& node) {
  const auto forget = [&](Copies& copies) {
    const auto is_there = [&](const v1::Checkpoint::Copy& copy) { return copy.node() == node; };
    copies.erase(std::remove_if(copies.begin(), copies.end(), is_there), copies.end());
  };
  for (auto* checkpoints : {job.mutable_checkpoints(), job.mutable_set_aside()}) {
    for (v1::Checkpoint& checkpoint : *checkpoints) forget(*checkpoint.mutable_copies());
  }
  forget(*job.mutable_result_copies());
}

void Replicate(Turn& turn) {
  State& state = turn.state;
  for (const int64_t id : state.index.active()) ReplicateJob(turn, state.jobs.at(id));
  for (size_t left = std::min(kEndedJobsPerTick, state.jobs.size()); left > 0; --left) {
    auto next = state.jobs.upper_bound(state.last_replicated);
    if (next == state.jobs.end()) next = state.jobs.begin();
    state.last_replicated = next->first;
    if (!next->second.Active()) ReplicateJob(turn, next->second);
  }
}

void TakeHoldings(Turn& turn, NodeEntry& node, const v1::Report& report) {
  const std::set<std::string> held(report.held().begin(), report.held().end());
  node.unable.insert(report.unable().begin(), report.unable().end());
  if (held.empty() && report.unable().empty()) return;
  for (const int64_t id : turn.state.index.On(node.record.name())) {
    JobEntry& job = turn.state.jobs.at(id);
    for (const Replicated& group : ReplicatedOf(job.record)) {
      Copies& copies = *group.copies;
      for (int i = copies.size(); i-- > 0;) {
        if (copies[i].node() != node.record.name()) continue;
        const std::string& sha256 = group.blobs.at(copies[i].shard()).sha256();
        if (node.unable.contains(sha256)) {
          turn.Change(job);
          copies.DeleteSubrange(i, 1);
        } else if (held.contains(sha256) && !copies[i].on_disk()) {
          turn.Change(job);
          copies[i].set_on_disk(true);
        }
      }
    }
  }
}

}  // namespace muster::core

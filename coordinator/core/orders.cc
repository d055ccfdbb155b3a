#include "coordinator/core/orders.h"

#include "coordinator/core/replicas.h"

namespace muster::core {
namespace {

v1::BlobSource SourceOf(const State& state, const std::vector<Holding>& holdings,
                        const v1::Blob& blob, const std::string& asker) {
  v1::BlobSource source;
  *source.mutable_blob() = blob;
  for (const auto& [held, copy] : holdings) {
    if (held.sha256() != blob.sha256() || !copy.on_disk() || copy.node() == asker) continue;
    const v1::Node& holder = state.nodes.at(copy.node()).record;
    if (holder.state() != v1::LOST) source.add_addresses(holder.blob_address());
  }
  return source;
}

// The orders that a worker would be misled by, had the coordinator forgotten giving them.
std::string Gist(const v1::Orders& orders) {
  std::string gist = std::to_string(orders.journal_ack());
  for (const v1::Assignment& each : orders.assignments()) {
    const v1::Placement& placement = each.placement();
    gist += std::format(" {} {} {} {}", each.job(), each.launch(), placement.generation(),
                        placement.world_size());
  }
  return gist;
}

v1::Launch LaunchOf(const State& state, const v1::Job& job, const v1::Member& member) {
  v1::Launch launch;
  *launch.mutable_spec() = job.spec();
  *launch.mutable_inputs() = job.inputs();
  launch.set_restarts(job.restarts());
  if (job.has_replay()) launch.set_replay_to(job.replay().to_step());
  launch.set_from_storage(member.from_storage());
  if (!member.from_storage() || job.checkpoints().empty()) return launch;
  const v1::Checkpoint& latest = *job.checkpoints().rbegin();
  *launch.mutable_checkpoint() = latest.manifest();
  const std::vector<Holding> holdings = HoldingsOf(job);
  for (const v1::Blob& shard : latest.manifest().shards())
    *launch.add_copies() = SourceOf(state, holdings, shard, member.node());
  return launch;
}

v1::Placement PlacementOf(const JobEntry& job, const v1::Member& member) {
  v1::Placement placement;
  placement.set_generation(job.record.generation());
  placement.set_rank(member.rank());
  if (member.rank() < 0) return placement;
  placement.set_world_size(job.record.world_size());
  placement.set_save_and_stop(job.record.saving());
  placement.set_hand_over(job.record.handing_over());
  for (const v1::Member& each : job.record.members()) {
    if (each.has_keeper()) placement.add_keepers(each.keeper());
  }
  for (const auto& [launch, progress] : job.progress) {
    if (progress.generation() != job.record.generation()) continue;
    placement.mutable_rendezvous()->insert(progress.rendezvous().begin(),
                                           progress.rendezvous().end());
  }
  return placement;
}

}  // namespace

v1::Orders NextOrders(Turn& turn, NodeEntry& node) {
  const State& state = turn.state;
  const std::string& name = node.record.name();
  v1::Orders orders;
  orders.set_sequence(++node.orders_sequence);
  orders.set_journal_ack(node.record.journal_ack());
  for (const int64_t id : state.index.On(name)) {
    const JobEntry& job = state.jobs.at(id);
    for (const v1::Member& member : job.record.members()) {
      if (member.node() != name) continue;
      v1::Assignment& assignment = *orders.add_assignments();
      assignment.set_job(id);
      assignment.set_launch(member.launch());
      assignment.set_tag(job.TagOf(member));
      assignment.set_slot(member.slot());
      *assignment.mutable_placement() = PlacementOf(job, member);
      if (!job.progress.contains(member.launch()))
        *assignment.mutable_start() = LaunchOf(state, job.record, member);
    }
    const std::vector<Holding> holdings = HoldingsOf(job.record);
    for (const auto& [blob, copy] : holdings) {
      if (copy.node() == name) *orders.add_hold() = SourceOf(state, holdings, blob, name);
    }
  }
  if (std::string gist = Gist(orders); gist != node.last_orders) {
    node.last_orders = std::move(gist);
    turn.Change(node).set_revision(node.record.revision() + 1);
  }
  orders.set_revision(node.record.revision());
  return orders;
}

}  // namespace muster::core

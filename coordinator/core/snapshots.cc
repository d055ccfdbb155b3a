#include "coordinator/core/snapshots.h"

#include <algorithm>
#include <ranges>

#include "common/records/records.h"
#include "coordinator/core/membership.h"

namespace muster::core {

bool NeedsSnapshots(const JobEntry& job, int ranks) {
  const Parallelism layout = job.layout();
  return job.Live() &&
         (layout.shard != Sharding::kNone || (ranks > 1 && ranks == layout.replica_size()));
}

// A machine or a worker may die whole, so the keeper is on another if there is one.
void ChooseKeepers(Turn& turn, JobEntry& job) {
  auto& members = *turn.Change(job).mutable_members();
  for (v1::Member& member : members) member.clear_keeper();
  const int size = job.record.world_size();
  if (!NeedsSnapshots(job, size)) return;
  const auto machine_of = [&](int rank) -> const std::string& {
    return turn.Node(members[rank].node()).record.machine();
  };
  std::vector<int> wards(size);
  for (int rank = 0; rank < size; ++rank) {
    const int keeper = std::ranges::min(std::views::iota(0, size), {}, [&](int other) {
      return std::tuple(other == rank, machine_of(other) == machine_of(rank),
                        members[other].node() == members[rank].node(), wards[other],
                        (other + size - rank) % size);
    });
    ++wards[keeper];
    members[rank].set_keeper(keeper);
  }
}

void TakeRestore(Turn& turn, JobEntry& job, int64_t generation, int64_t step) {
  if (generation <= job.record.restored_generation()) return;
  v1::Job& record = turn.Change(job);
  record.set_restored_generation(generation);
  record.set_restored_step(step);
  const int64_t lost_step = record.step();
  if (lost_step <= step) return;
  // A later checkpoint stays, and with it the metrics that led to it.
  record.set_step(std::max(step, job.CheckpointStep()));
  if (record.step() < lost_step) record.clear_latest();
  turn.effects.rows.drop_metrics_after[job.id()] = LastKeptStep(record);
  turn.Note(job, "rollback",
            std::format("going back from step {} to the snapshot of step {}, in the ranks' memory",
                        lost_step, step));
}

bool IsAtWork(const JobEntry& job) {
  return job.HasGroup() && std::ranges::all_of(job.record.members(), [&](const v1::Member& member) {
           const v1::Phase phase = job.PhaseOf(member);
           return member.rank() < 0 || (phase >= v1::TRAINING && phase != v1::BROKEN);
         });
}

bool HandOver(Turn& turn, JobEntry& job, const MemberFilter& leaving, const std::string& why) {
  const auto group = std::views::take(job.record.members(), job.record.world_size());
  const auto can_take_part = [&](const v1::Member& member) {
    return member.has_keeper() && job.progress.at(member.launch()).takes_snapshots() &&
           !(leaving(member) && leaving(group[member.keeper()]));
  };
  if (!IsAtWork(job) || !std::ranges::all_of(group, can_take_part) ||
      std::ranges::count_if(group, std::not_fn(leaving)) < job.settings.resources.min_ranks)
    return false;
  Dissolve(turn, job);
  FormGroup(turn, job, [](const v1::Member& member) { return member.rank() >= 0; });
  job.record.set_handing_over(true);
  turn.SetReason(job, "taking a snapshot " + why);
  return true;
}

void FinishHandOver(Turn& turn, JobEntry& job, const MemberFilter& leaving) {
  const int64_t generation = job.record.generation();
  const auto is_done = [&](const v1::Member& member) {
    return member.rank() < 0 || (job.PhaseOf(member) == v1::STANDBY &&
                                 job.progress.at(member.launch()).generation() == generation);
  };
  if (!std::ranges::all_of(job.record.members(), is_done)) return;
  if (!job.HasSnapshot(leaving, generation))
    return SaveAndRelease(turn, job, "since a snapshot in memory won't do");
  Dissolve(turn, job);
  for (const v1::Member& member : job.record.members()) {
    if (leaving(member) && turn.Node(member.node()).record.state() == v1::DRAINED)
      turn.Note(job, "moved", Describe(member) + " leaves its drained node");
  }
  DropMembers(turn, job, leaving);
}

}  // namespace muster::core

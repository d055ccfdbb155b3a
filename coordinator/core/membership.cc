#include "coordinator/core/membership.h"

#include <algorithm>
#include <ranges>

#include "common/base/text.h"
#include "common/records/records.h"
#include "coordinator/core/checkpoints.h"
#include "coordinator/core/snapshots.h"

namespace muster::core {
namespace {

void ForgetDeliveries(Turn& turn, JobEntry& job) {
  for (v1::Member& member : *job.record.mutable_members()) {
    for (const v1::CheckpointPart& part : member.parts()) ReleasePart(turn, part);
    member.clear_parts();
    member.clear_result();
  }
}

void RecordPlatform(v1::Job& record, const v1::Platform& platform) {
  const bool known = std::ranges::any_of(record.platforms(), [&](const v1::Platform& other) {
    return other.SerializeAsString() == platform.SerializeAsString();
  });
  if (!known) *record.add_platforms() = platform;
}

// By launch. Those with state choose first, so that every part of it keeps a place.
std::map<int64_t, int> GiveRanks(const v1::Job& record, const MemberFilter& which, int size,
                                 int replica_size) {
  std::set<int> vacant;
  for (int rank = 0; rank < size; ++rank) vacant.insert(rank);
  std::map<int64_t, int> ranks;
  const auto give = [&](const std::function<bool(const v1::Member&, int)>& suits) {
    for (const v1::Member& member : record.members()) {
      if (!which(member) || ranks.contains(member.launch())) continue;
      const auto rank = std::ranges::find_if(vacant, [&](int each) { return suits(member, each); });
      if (rank != vacant.end()) ranks[member.launch()] = vacant.extract(rank).value();
    }
  };
  give([](const v1::Member& member, int rank) {
    return member.has_state() && member.rank() == rank;
  });
  give([&](const v1::Member& member, int rank) {
    return replica_size > 1 && member.has_state() &&
           member.rank() % replica_size == rank % replica_size;
  });
  give([](const v1::Member& member, int rank) { return member.rank() == rank; });
  give([](const v1::Member&, int) { return true; });
  return ranks;
}

// Whole replicas may leave some members over. If only a snapshot is left, those must be ones that
// it can do without.
MemberFilter WithoutSurplus(const JobEntry& job, const MemberFilter& which, int64_t size) {
  const auto& members = job.record.members();
  int64_t surplus = job.HasState() ? 0 : std::ranges::count_if(members, which) - size;
  std::set<int64_t> over;
  const auto is_out = [&](const v1::Member& member) {
    return !which(member) || over.contains(member.launch());
  };
  for (const v1::Member& member : members | std::views::reverse) {
    if (surplus == 0 || is_out(member)) continue;
    over.insert(member.launch());
    if (job.HasSnapshot(is_out)) {
      --surplus;
    } else {
      over.erase(member.launch());
    }
  }
  return [=](const v1::Member& member) { return which(member) && !over.contains(member.launch()); };
}

}  // namespace

void Dissolve(Turn& turn, JobEntry& job) {
  if (!job.HasGroup()) return;
  v1::Job& record = turn.Change(job);
  record.set_generation(record.generation() + 1);
  record.set_world_size(0);
  record.set_handing_over(false);
  job.evicted.clear();
  ForgetDeliveries(turn, job);
  job.last_activity = job.dissolved_at = turn.now.steady;
  job.broken_at.reset();
  turn.OrderMembers(job);
}

void DropMembers(Turn& turn, JobEntry& job, const MemberFilter& which) {
  auto& members = *job.record.mutable_members();
  for (int i = members.size(); i-- > 0;) {
    if (!which(members[i])) continue;
    turn.Change(job);
    if (members[i].rank() >= 0) Dissolve(turn, job);
    turn.nodes_to_order.insert(members[i].node());
    turn.Node(members[i].node()).vacated_at = turn.now.steady;
    const double seconds =
        static_cast<double>(std::max<int64_t>(turn.now.wall - members[i].since_time(), 0)) / 1000;
    job.record.set_slot_seconds(job.record.slot_seconds() + seconds);
    job.record.set_cost(job.record.cost() + seconds / 3600 * members[i].price());
    job.progress.erase(members[i].launch());
    job.moved_at.erase(members[i].launch());
    members.DeleteSubrange(i, 1);
  }
}

void AddMember(Turn& turn, JobEntry& job, const NodeEntry& node, int slot, bool from_storage) {
  v1::Job& record = turn.Change(job);
  record.set_launches(record.launches() + 1);
  record.clear_cannot_fit();
  v1::Member& member = *record.add_members();
  member.set_launch(record.launches());
  member.set_rank(-1);
  member.set_node(node.record.name());
  member.set_slot(slot);
  member.set_since_time(turn.now.wall);
  member.set_price(node.record.price() / node.record.slots());
  member.set_from_storage(from_storage);
  member.set_has_state(from_storage);
  *member.mutable_platform() = node.record.platform();
  turn.nodes_to_order.insert(member.node());
  if (const auto& gpus = node.record.health().gpus();
      slot < gpus.size() && !turn.MemoryIsStale(node))
    turn.Node(member.node()).idle_memory[slot] = gpus[slot].free_memory_bytes();
}

void FormGroup(Turn& turn, JobEntry& job, const MemberFilter& which) {
  Check(!job.HasGroup());
  v1::Job& record = turn.Change(job);
  auto& members = *record.mutable_members();
  const auto size = static_cast<int>(job.RanksIn(std::ranges::count_if(members, which)));
  const int replica_size = job.layout().replica_size();
  const std::map<int64_t, int> ranks =
      GiveRanks(record, WithoutSurplus(job, which, size), size, replica_size);
  for (v1::Member& member : members) {
    const auto given = ranks.find(member.launch());
    const int rank = given == ranks.end() ? -1 : given->second;
    if (rank >= 0 && member.rank() >= 0 && rank % replica_size != member.rank() % replica_size)
      member.set_has_state(false);
    member.set_rank(rank);
  }
  // Its state would grow stale, and yet be counted on.
  DropMembers(turn, job,
              [](const v1::Member& member) { return member.rank() < 0 && HoldsAnything(member); });
  std::sort(members.begin(), members.end(), [](const v1::Member& a, const v1::Member& b) {
    return std::tuple(a.rank() < 0, a.rank(), a.launch()) <
           std::tuple(b.rank() < 0, b.rank(), b.launch());
  });

  std::vector<std::string> places;
  for (int rank = 0; rank < size; ++rank) {
    places.push_back(Describe(members[rank]));
    RecordPlatform(record, members[rank].platform());
  }
  record.set_world_size(size);
  record.set_last_world_size(size);
  ChooseKeepers(turn, job);
  record.set_generation(std::max<int64_t>(record.generation(), 1));
  if (record.start_time() == 0) record.set_start_time(turn.now.wall);
  job.last_activity = turn.now.steady;
  turn.Note(job, "placed", Join(places));
  for (int rank = 0; rank < size; ++rank)
    turn.effects.rows.events.back().add_nodes(members[rank].node());
  turn.OrderMembers(job);
}

void RollBack(Turn& turn, JobEntry& job) {
  const bool had_snapshots = NeedsSnapshots(job, job.record.last_world_size());
  DropMembers(turn, job, Everyone);
  v1::Job& record = turn.Change(job);
  record.set_saving(false);
  job.deadlock.reset();
  job.no_group_before = {};
  if (record.step() == job.CheckpointStep()) return;
  const int64_t lost_step = record.step();
  GoToCheckpoint(turn, job);
  turn.Note(job, "rollback",
            std::format("going back from step {} to {}{}", lost_step,
                        record.checkpoints().empty()
                            ? "the start, as there is no checkpoint"
                            : std::format("the checkpoint of step {}", record.step()),
                        had_snapshots ? "; no snapshot in the ranks' memory could be used" : ""));
}

void StartFrom(Turn& turn, JobEntry& job, const v1::Checkpoint& start) {
  v1::Checkpoint& own = *turn.Change(job).add_checkpoints();
  *own.mutable_manifest() = start.manifest();
  own.set_time(turn.now.wall);
  GoToCheckpoint(turn, job);
}

void GoToCheckpoint(Turn& turn, JobEntry& job) {
  v1::Job& record = turn.Change(job);
  record.set_step(job.CheckpointStep());
  record.clear_latest();
  if (!record.checkpoints().empty()) {
    record.mutable_latest()->set_train_seconds(
        record.checkpoints().rbegin()->manifest().loop().train_seconds());
  }
  turn.effects.rows.drop_metrics_after[job.id()] = LastKeptStep(record);
}

void SaveAndRelease(Turn& turn, JobEntry& job, const std::string& why) {
  const bool has_trained = std::ranges::any_of(job.record.members(), [&](const v1::Member& member) {
    const auto found = job.progress.find(member.launch());
    return found == job.progress.end() ? member.pid() != 0 : found->second.work_done() > 0;
  });
  if (!has_trained && job.record.step() == job.CheckpointStep()) {
    RollBack(turn, job);
  } else if (turn.now.steady >= job.no_save_before) {
    Dissolve(turn, job);
    turn.Change(job).set_saving(true);
    turn.SetReason(job, "saving a checkpoint " + why);
  }
}

void Stop(Turn& turn, JobEntry& job, v1::JobState state, const std::string& reason) {
  v1::Job& record = turn.Change(job);
  // The generation stays as it was: no other follows unless the job is resumed.
  ForgetDeliveries(turn, job);
  record.set_world_size(0);
  DropMembers(turn, job, Everyone);
  if (record.state() != v1::PAUSED) record.set_end_time(turn.now.wall);
  record.set_state(state);
  record.set_reason(reason);
  record.set_saving(false);
  record.set_handing_over(false);
  record.set_pause_requested(false);
  record.clear_slowest_step_milliseconds();
  record.clear_cannot_fit();
  if (state != v1::PAUSED) record.clear_out_of_time();
  if (state != v1::PAUSED && record.spec().has_secrets()) turn.effects.rows.secrets[job.id()] = {};
  turn.ChangeOwner(record.owner());
  if (state != v1::PAUSED && AwaitsHub(job.settings, record.inputs()))
    turn.effects.rows.hub_tokens[job.id()] = "";
  job = {.record = record};
  turn.Note(job, Lower(v1::JobState_Name(state)), job.record.reason());
}

void Recover(Turn& turn, JobEntry& job, const MemberFilter& lost, const std::string& cause,
             bool charge) {
  v1::Job& record = turn.Change(job);
  const int64_t budget = job.settings.recovery.max_restarts;
  turn.Note(job, "failure", cause);
  job.deadlock.reset();
  job.no_group_before = {};
  if (!job.fail_reason.empty()) {
    Stop(turn, job, v1::FAILED, job.fail_reason);
    return;
  }
  if (charge && record.restarts() - record.restarts_forgiven() >= budget) {
    Stop(turn, job, v1::FAILED,
         std::format("{}, and recovery.max_restarts ({}) is used up; see `jobctl logs {}`, then "
                     "`jobctl resume {}`",
                     cause, budget, job.id(), job.id()));
    return;
  }
  if (charge) record.set_restarts(record.restarts() + 1);
  if (charge || !job.failed_at) job.failed_at = turn.now.steady;
  record.set_state(v1::RECOVERING);
  record.set_reason(cause);
  Dissolve(turn, job);
  DropMembers(turn, job, lost);
  if (!job.Live() || !job.CanGoOnFromMemory()) RollBack(turn, job);
}

}  // namespace muster::core

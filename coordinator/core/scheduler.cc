#include "coordinator/core/scheduler.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"
#include "coordinator/core/inputs.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/owners.h"
#include "coordinator/core/preemption.h"
#include "coordinator/core/slots.h"
#include "coordinator/core/snapshots.h"

namespace muster::core {
namespace {

void LeaveDrainedNodes(Turn& turn, JobEntry& job) {
  const auto must_leave = [&](const v1::Member& member) {
    return turn.Node(member.node()).record.state() == v1::DRAINED;
  };
  DropMembers(turn, job,
              [&](const v1::Member& member) { return member.rank() < 0 && must_leave(member); });
  if (job.record.handing_over()) {
    return FinishHandOver(turn, job, [&, evicted = job.evicted](const v1::Member& member) {
      return must_leave(member) || evicted.contains(member.launch());
    });
  }
  const auto& members = job.record.members();
  const auto leaver = std::ranges::find_if(members, must_leave);
  if (leaver == members.end()) return;
  if (job.Live() && job.HasState(must_leave)) {
    turn.Note(job, "moved", Describe(*leaver) + " leaves its drained node");
    DropMembers(turn, job, must_leave);
  } else if (const std::string why = "to leave " + leaver->node();
             !HandOver(turn, job, must_leave, why)) {
    SaveAndRelease(turn, job, why);
  }
}

// Everything that takes slots away from a job.
void Shed(Turn& turn, JobEntry& job) {
  v1::Job& record = job.record;
  if (!job.fail_reason.empty() && (!record.saving() || !job.HasState())) {
    Stop(turn, job, v1::FAILED, job.fail_reason);
    return;
  }
  if (!record.members().empty() && !job.CanGoOnFromMemory()) RollBack(turn, job);
  if (!record.saving() && !record.members().empty()) {
    if (record.pause_requested()) {
      SaveAndRelease(turn, job, "to pause");
    } else {
      LeaveDrainedNodes(turn, job);
    }
  }
  if (record.pause_requested() && record.members().empty()) {
    Stop(turn, job, v1::PAUSED,
         std::format("paused after step {}{}", record.step(),
                     record.out_of_time()
                         ? std::format(", at its resources.time_limit of {}; `jobctl resume {}` "
                                       "gives it as long again",
                                       record.spec().resources().time_limit(), job.id())
                         : ""));
  }
}

MemberFilter IsReady(const JobEntry& job) {
  return [&job](const v1::Member& member) {
    return HoldsAnything(member) || job.PhaseOf(member) >= v1::STANDBY;
  };
}

// Under torchrun, the ranks of one machine follow each other.
void GroupByMachine(std::vector<Slot>& slots) {
  std::ranges::stable_sort(slots, {}, [](const Slot& slot) { return slot.node->record.machine(); });
}

// One pass down the queue. A job that waits reserves every node that would suit it, so that no
// stream of smaller jobs can keep it waiting for ever.
class Placer {
 public:
  explicit Placer(Turn& turn) : turn_(turn), finder_(turn), allowances_(turn) {}

  // Gives the job all the ranks that it needs at once, or none.
  void Place(JobEntry& job) {
    const int64_t held = job.record.members_size();
    // An elastic job goes on with the ranks that are ready, and takes the others in later.
    if (std::ranges::count_if(job.record.members(), IsReady(job)) >=
        job.settings.resources.min_ranks) {
      FormGroup(turn_, job, IsReady(job));
      return;
    }
    if (const std::string limit = allowances_.ExplainWait(job); !limit.empty())
      return WaitForOwner(job, limit);
    if (held == 0 && JoinLine(job)) return;
    const std::vector<Slot> free =
        Allowed(job, held > 0 ? finder_.FreeFor(job) : finder_.FreeFor(job, reserved_));
    if (held + std::ssize(free) < job.settings.resources.min_ranks) {
      Wait(job);
    } else if (turn_.now.steady < job.no_launch_before) {
      turn_.SetReason(job,
                      std::format("backing off after {} crashes in a row", job.crashes_in_a_row));
      Reserve(job);
    } else {
      Launch(job, free,
             held == 0 ? job.settings.resources.max_ranks : job.settings.resources.min_ranks);
      FormGroup(turn_, job, Everyone);
    }
  }

  void Grow(JobEntry& job) {
    const v1::Job& record = job.record;
    if (record.state() != v1::RUNNING || record.world_size() == job.settings.resources.max_ranks ||
        (record.step() == record.total_steps() && !job.settings.data.tested))
      return;
    const bool sharded = job.layout().shard != Sharding::kNone;
    if (job.RanksIn(std::ranges::count_if(record.members(), IsReady(job))) > record.world_size()) {
      if (sharded) {
        if (!IsAtWork(job) ||
            HandOver(turn_, job, [](const v1::Member&) { return false; }, "to grow"))
          return;
        SaveAndRelease(turn_, job, "to grow");
        return finder_.Forget();
      }
      Dissolve(turn_, job);
      Place(job);
      return;
    }
    if (turn_.now.steady < job.no_launch_before) return;
    const std::vector<Slot> free = Allowed(job, finder_.FreeFor(job, reserved_));
    if (job.RanksIn(record.members_size() + std::ssize(free)) <= record.members_size()) return;
    if (job.Live()) {
      Launch(job, free,
             job.settings.resources.max_ranks);  // Spares load while the group trains on.
    } else {
      SaveAndRelease(turn_, job, "to grow");
      finder_.Forget();
    }
  }

 private:
  std::vector<Slot> Allowed(const JobEntry& job, std::vector<Slot> slots) const {
    slots.resize(std::min(std::ssize(slots), allowances_.For(job)));
    return slots;
  }

  static std::string Behind(const JobEntry& job, const JobEntry& ahead) {
    const std::string& owner = ahead.record.owner();
    const bool overtaken = owner != job.record.owner() && !owner.empty() && ahead.id() > job.id() &&
                           ahead.priority() == job.priority() &&
                           ahead.record.state() != v1::RECOVERING;
    return std::format("queued behind job {}{}", ahead.id(),
                       overtaken ? std::format(", as {} has used less lately", owner) : "");
  }

  // Spares a long queue of like jobs a search each, and a new reason whenever its head moves.
  bool JoinLine(JobEntry& job) {
    const auto line = lines_.find(SlotFinder::WishOf(job));
    if (line == lines_.end()) return false;
    const auto pools = finder_.Suitable(job);
    const auto is_reserved = [&](const auto* pool) {
      return line->second.pools.contains(PoolOf(pool->front().node->record.platform()));
    };
    if (pools.empty() || !std::ranges::all_of(pools, is_reserved)) return false;
    Halt(job, Behind(job, *std::exchange(line->second.last, &job)));
    allowances_.Promise(job);
    return true;
  }

  void Wait(JobEntry& job) {
    std::string reason = finder_.ExplainWait(job);
    const std::string misfit = finder_.ExplainMisfit(job);
    if (!misfit.empty()) reason += "; " + misfit;
    if (job.record.members_size() + std::ssize(finder_.FreeFor(job)) >=
        job.settings.resources.min_ranks)
      reason = Behind(job, *last_reserver_);
    std::vector<int64_t> victims;
    for (const std::vector<Slot>* pool : finder_.Suitable(job)) {
      std::vector<Slot> open;
      std::ranges::copy_if(*pool, std::back_inserter(open),
                           [&](const Slot& slot) { return !reserved_.contains(slot.node); });
      victims = Preempt(turn_, job, open);
      if (!victims.empty()) break;
    }
    Reserve(job);
    AwaitRoom(job, reason, victims, !misfit.empty());
  }

  // The job reserves no node, since it couldn't take one. Its owner's lesser jobs make way for it.
  void WaitForOwner(JobEntry& job, const std::string& reason) {
    std::vector<int64_t> victims;
    if (!finder_.Suitable(job).empty()) {
      victims = Preempt(turn_, job, allowances_.SlotsOpenTo(job));
      allowances_.Promise(job);
    }
    AwaitRoom(job, reason, victims, allowances_.RulesOut(job));
  }

  void AwaitRoom(JobEntry& job, const std::string& reason, const std::vector<int64_t>& victims,
                 bool cannot_fit) {
    std::vector<std::string> names;
    names.reserve(victims.size());
    for (const int64_t id : victims) names.push_back(std::format("job {}", id));
    Halt(job, names.empty() ? reason : std::format("waiting for {} to make room", Join(names)),
         cannot_fit);
    const bool releases =
        !job.record.members().empty() && turn_.now.steady - job.last_activity >= Patience(job);
    if (releases) SaveAndRelease(turn_, job, "to free its slots while it waits");
    if (releases || !victims.empty()) finder_.Forget();
  }

  // Survivors that have only a snapshot can't save it, so they wait for as long as a reboot takes.
  Duration Patience(const JobEntry& job) const {
    const auto waits = [](const JobEntry* other) { return other->record.members().empty(); };
    const Settings& settings = turn_.state.settings;
    return job.HasState() || std::ranges::any_of(turn_.ActiveJobs(), waits)
               ? settings.hold_survivors
               : settings.hold_snapshot;
  }

  void Halt(JobEntry& job, const std::string& reason, bool cannot_fit = false) {
    if (job.record.cannot_fit() != cannot_fit) turn_.Change(job).set_cannot_fit(cannot_fit);
    turn_.SetReason(job, reason);
    if (job.record.state() == v1::RUNNING) turn_.Change(job).set_state(v1::PENDING);
  }

  // A job that the cluster could never fit reserves nothing.
  void Reserve(const JobEntry& job) {
    if (!finder_.Suitable(job).empty()) allowances_.Promise(job);
    for (const std::vector<Slot>* pool : finder_.Suitable(job)) {
      for (const Slot& slot : *pool) reserved_.insert(slot.node);
      Line& line = lines_[SlotFinder::WishOf(job)];
      line.pools.insert(PoolOf(pool->front().node->record.platform()));
      line.last = last_reserver_ = &job;
    }
  }

  void Launch(JobEntry& job, std::vector<Slot> slots, int64_t up_to) {
    const bool from_storage = job.record.members().empty();
    up_to = std::min(up_to, job.RanksIn(job.record.members_size() + std::ssize(slots)));
    if (job.settings.program.like_torchrun) {
      slots.resize(up_to - job.record.members_size());
      GroupByMachine(slots);
    }
    for (const Slot& slot : slots) {
      if (job.record.members_size() >= up_to) break;
      AddMember(turn_, job, *slot.node, slot.index, from_storage);
      finder_.Forget();
    }
  }

  struct Line {
    std::set<Pool> pools;  // Where every slot that suits the wish is reserved.
    const JobEntry* last = nullptr;
  };

  Turn& turn_;
  SlotFinder finder_;
  Allowances allowances_;
  std::set<const NodeEntry*> reserved_;
  std::map<std::string, Line> lines_;  // By wish.
  const JobEntry* last_reserver_ = nullptr;
};

}  // namespace

void Schedule(Turn& turn) {
  for (JobEntry* job : turn.ActiveJobs()) Shed(turn, *job);
  const std::vector<JobEntry*> queue = QueueOf(turn);
  turn.state.queue.resize(queue.size());
  std::ranges::transform(queue, turn.state.queue.begin(), &JobEntry::id);
  Placer placer(turn);
  for (JobEntry* job : queue) {
    if (!job->HasGroup() && !job->record.saving() && HasInputs(*job) &&
        turn.now.steady >= job->no_group_before)
      placer.Place(*job);
  }
  for (JobEntry* job : queue) {
    if (job->HasGroup() && !job->record.saving() && !job->record.handing_over()) placer.Grow(*job);
  }
  for (JobEntry* job : queue) {
    if (!job->record.saving() || job->HasGroup()) continue;
    if (job->HasState()) {
      DropMembers(turn, *job, std::not_fn(&v1::Member::has_state));
    } else if (job->record.members_size() < job->settings.resources.min_ranks) {
      RollBack(turn, *job);  // Too few are left to take up their snapshot.
      continue;
    }
    FormGroup(turn, *job, Everyone);
  }
}

}  // namespace muster::core

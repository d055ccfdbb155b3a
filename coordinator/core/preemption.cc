#include "coordinator/core/preemption.h"

#include <algorithm>

#include "common/base/text.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/snapshots.h"

namespace muster::core {
namespace {

struct Victim {
  JobEntry* job = nullptr;
  std::vector<Slot> slots;
};

// Returns false, with nothing done, if the job couldn't go on without those slots.
bool Shrink(Turn& turn, JobEntry& job, std::span<const Slot> slots) {
  const auto leaves = [&](const v1::Member& member) {
    return std::ranges::any_of(slots, [&](const Slot& slot) {
      return slot.index == member.slot() && slot.node->record.name() == member.node();
    });
  };
  const auto staying = std::ranges::count_if(job.record.members(), [&](const v1::Member& member) {
    return member.has_state() && !leaves(member);
  });
  if (!job.Live() || staying < job.settings.resources.min_ranks) return false;
  if (job.HasState(leaves)) {
    DropMembers(turn, job, leaves);
    return true;
  }
  if (!HandOver(turn, job, leaves, "to make room")) return false;
  for (const v1::Member& member : job.record.members()) {
    if (leaves(member)) job.evicted.insert(member.launch());
  }
  return true;
}

void Evict(Turn& turn, const Victim& victim, int64_t lacking, int64_t heir) {
  JobEntry& job = *victim.job;
  const auto wanted = std::span(victim.slots).last(std::min<size_t>(lacking, victim.slots.size()));
  if (!Shrink(turn, job, wanted)) {
    SaveAndRelease(turn, job, std::format("to make room for job {}", heir));
    if (!job.record.saving() && !job.record.members().empty()) return;  // A save failed lately.
  }
  const bool shrank = !job.record.saving() && !job.record.members().empty();
  turn.Note(job, "preempted",
            std::format("gives up {} to job {}, which has a higher priority",
                        shrank ? Count(std::ssize(wanted), "slot") : "its slots", heir));
}

}  // namespace

std::vector<int64_t> Preempt(Turn& turn, const JobEntry& job, const std::vector<Slot>& slots) {
  int64_t lacking = job.settings.resources.min_ranks - job.record.members_size();
  int64_t within_reach = 0;
  // Those that are leaving anyway; then the lowest priority, and the newest.
  std::map<std::tuple<bool, int64_t, int64_t>, Victim> victims;
  for (const Slot& slot : slots) {
    if (slot.owner == nullptr) {
      --lacking;
    } else if (slot.owner->priority() < job.priority()) {
      Victim& victim =
          victims[{!slot.owner->record.saving(), slot.owner->priority(), -slot.owner->id()}];
      victim.job = slot.owner;
      victim.slots.push_back(slot);
      ++within_reach;
    }
  }
  std::vector<int64_t> awaited;
  if (within_reach < lacking) return awaited;
  for (const auto& [order, victim] : victims) {
    if (lacking <= 0) break;
    if (!victim.job->record.saving() && !victim.job->record.handing_over())
      Evict(turn, victim, lacking, job.id());
    lacking -= std::ssize(victim.slots);
    awaited.push_back(victim.job->id());
  }
  return awaited;
}

}  // namespace muster::core

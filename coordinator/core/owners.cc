#include "coordinator/core/owners.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/records/records.h"
#include "coordinator/core/inputs.h"

namespace muster::core {
namespace {

using namespace std::chrono_literals;

constexpr const char* kFreeSome = "free some with `jobctl prune` or `jobctl delete`";

const v1::Owner& OwnerNamed(const State& state, const std::string& name) {
  const auto found = state.owners.find(name);
  return found == state.owners.end() ? v1::Owner::default_instance() : found->second;
}

const v1::Limits& LimitsOf(const Turn& turn, const std::string& owner) {
  return OwnerNamed(turn.state, owner).limits();
}

int64_t Lacking(const JobEntry& job) {
  return std::max<int64_t>(job.settings.resources.min_ranks - job.record.members_size(), 0);
}

void CountHeldTime(Turn& turn, JobEntry& job, Duration passed) {
  const std::optional<Seconds> limit = job.settings.resources.time_limit;
  if (!limit || job.record.members().empty()) return;
  job.held += passed;
  const Duration total = Duration(job.record.held_milliseconds()) + job.held;
  const bool is_up = total >= *limit && !job.record.pause_requested();
  // A restart of the coordinator forgets what isn't written, but a write costs a sync.
  if (job.held < 10s && !is_up) return;
  job.held = {};
  turn.Change(job).set_held_milliseconds(total.count());
  if (!is_up) return;
  job.record.set_pause_requested(true);
  if (job.record.out_of_time()) return;
  job.record.set_out_of_time(true);
  turn.Note(job, "time_limit",
            std::format("has held slots for its resources.time_limit of {}, so it saves and pauses",
                        job.record.spec().resources().time_limit()));
}

}  // namespace

void Handle(Turn& turn, const LimitOwner& request) {
  if (LimitsOf(turn, request.owner).SerializeAsString() == request.limits.SerializeAsString())
    return;
  *turn.ChangeOwner(request.owner).mutable_limits() = request.limits;
  turn.NoteOfCluster("limited", std::format("the limits of {} are now: {}", request.owner,
                                            DescribeLimits(request.limits)));
}

JobEntry& OwnJob(const Turn& turn, int64_t id) {
  JobEntry& job = FindJob(turn.state, id);
  const std::string& owner = job.record.owner();
  if (!turn.by.is_operator && owner != turn.by.name) {
    Fail(ErrorKind::kRefused, "job {} {}, and {} may steer only their own; ask {}an operator", id,
         owner.empty() ? "has no owner" : "belongs to " + owner, turn.by.name,
         owner.empty() ? "" : "its owner or ");
  }
  return job;
}

void RequireAllowedPriority(const Turn& turn, const std::string& owner, int64_t priority) {
  const v1::Limits& limits = LimitsOf(turn, owner);
  if (owner != turn.by.name || !limits.has_priority() || priority <= limits.priority()) return;
  Fail(ErrorKind::kRefused,
       "resources.priority is {}, and the limit of {} is {}; lower it, or ask an operator",
       priority, owner, limits.priority());
}

void RequireAllowedRanks(const Turn& turn, const std::string& owner, int64_t ranks) {
  const v1::Limits& limits = LimitsOf(turn, owner);
  if (!limits.has_slots() || ranks <= limits.slots()) return;
  Fail(ErrorKind::kRefused,
       "the job needs {}, and the limit of {} is {} at once; lower resources.ranks, or ask an "
       "operator",
       Count(ranks, "slot"), owner, limits.slots());
}

void RequireRoomFor(const Turn& turn, const v1::Job& job) {
  const v1::Limits& limits = LimitsOf(turn, job.owner());
  if (!limits.has_stored_bytes()) return;
  const uint64_t bytes = turn.state.index.StoredBytesWith(job.owner(), job);
  if (bytes <= limits.stored_bytes()) return;
  Fail(ErrorKind::kRefused, "with this job {} would store {}, over the limit of {}; {}",
       job.owner(), FormatBytes(bytes), FormatBytes(limits.stored_bytes()), kFreeSome);
}

void CountUsage(Turn& turn) {
  State& state = turn.state;
  const Duration passed = turn.now.steady - std::exchange(state.usage_counted, turn.now.steady);
  const double fade = std::exp2(-(Seconds(passed) / Seconds(state.settings.usage_half_life)));
  for (auto& [name, owner] : state.owners)
    owner.set_recent_slot_seconds(owner.recent_slot_seconds() * fade);
  for (JobEntry* job : turn.ActiveJobs()) {
    if (job->record.members().empty()) continue;
    v1::Owner& owner = state.owners[job->record.owner()];
    owner.set_name(job->record.owner());
    owner.set_recent_slot_seconds(owner.recent_slot_seconds() +
                                  Seconds(passed).count() * job->record.members_size());
    CountHeldTime(turn, *job, passed);
  }
  if (turn.now.steady - state.usage_written < 1min) return;
  state.usage_written = turn.now.steady;
  for (const auto& [name, owner] : state.owners) {
    if (owner.recent_slot_seconds() >= 1) turn.ChangeOwner(name);
  }
}

std::vector<JobEntry*> QueueOf(const Turn& turn) {
  std::vector<JobEntry*> queue = turn.ActiveJobs();
  // Survivors go before jobs that hold nothing, since waiting wastes their slots.
  const auto standing = [](const JobEntry* job) {
    return std::tuple(job->priority(), !job->record.members().empty(),
                      job->record.state() == v1::RECOVERING);
  };
  std::ranges::stable_sort(queue, std::greater(), [&](const JobEntry* job) {
    return std::pair(standing(job), job->record.generation() > 0);
  });
  // Each job is charged in advance for its owner's running and earlier ones. Otherwise one person
  // would get all the slots that come free together.
  std::map<std::string_view, int64_t> slots;
  for (const JobEntry* job : queue) slots[job->record.owner()] += job->record.members_size();
  if (slots.size() < 2) return queue;
  std::map<const JobEntry*, double> usage;
  const double ahead = Seconds(turn.state.settings.usage_ahead).count();
  for (const JobEntry* job : queue) {
    int64_t& taken = slots[job->record.owner()];
    usage[job] = OwnerNamed(turn.state, job->record.owner()).recent_slot_seconds() +
                 ahead * static_cast<double>(taken);
    if (!job->record.cannot_fit() && HasInputs(*job)) taken += Lacking(*job);
  }
  std::ranges::stable_sort(queue, std::greater(), [&](const JobEntry* job) {
    return std::pair(standing(job), -usage.at(job));
  });
  return queue;
}

// What has begun goes on, since its checkpoints would otherwise be stranded.
bool Allowances::LacksStorage(const JobEntry& job) const {
  const v1::Limits& limits = LimitsOf(turn_, job.record.owner());
  return limits.has_stored_bytes() && job.record.generation() == 0 &&
         turn_.state.index.StoredBytes(job.record.owner()) > limits.stored_bytes();
}

int64_t Allowances::SlotsLeft(const std::string& owner) const {
  const v1::Limits& limits = LimitsOf(turn_, owner);
  if (!limits.has_slots()) return INT32_MAX;
  int64_t left = limits.slots() - (promised_.contains(owner) ? promised_.at(owner) : 0);
  if (left <= 0) return INT32_MIN;  // This spares each job of a long queue the count below.
  for (const JobEntry* job : turn_.ActiveJobs())
    left -= job->record.owner() == owner ? job->record.members_size() : 0;
  return left;
}

int64_t Allowances::For(const JobEntry& job) const {
  return LacksStorage(job) ? 0 : std::max<int64_t>(SlotsLeft(job.record.owner()), 0);
}

std::vector<Slot> Allowances::SlotsOpenTo(const JobEntry& job) const {
  const int64_t left = SlotsLeft(job.record.owner());
  if (LacksStorage(job) || left < 0) return {};
  std::vector<Slot> slots(left);
  for (JobEntry* other : turn_.ActiveJobs()) {
    if (other->record.owner() != job.record.owner()) continue;
    for (const v1::Member& member : other->record.members())
      slots.push_back({&turn_.Node(member.node()), member.slot(), other});
  }
  return slots;
}

void Allowances::Promise(const JobEntry& job) {
  if (!RulesOut(job) && !LacksStorage(job)) promised_[job.record.owner()] += Lacking(job);
}

bool Allowances::RulesOut(const JobEntry& job) const {
  const v1::Limits& limits = LimitsOf(turn_, job.record.owner());
  return limits.has_slots() && job.settings.resources.min_ranks > limits.slots();
}

std::string Allowances::ExplainWait(const JobEntry& job) const {
  if (For(job) >= Lacking(job)) return "";
  const std::string& owner = job.record.owner();
  const v1::Limits& limits = LimitsOf(turn_, owner);
  const std::string need = Count(job.settings.resources.min_ranks, "slot");
  if (RulesOut(job))
    return std::format("can never start: it needs {}, and the limit of {} is {}; ask an operator",
                       need, owner, limits.slots());
  if (LacksStorage(job))
    return std::format("{} stores more than the limit of {}; {}", owner,
                       FormatBytes(limits.stored_bytes()), kFreeSome);
  return std::format("needs {}; the limit of {} is {} at once, and their other jobs come first",
                     need, owner, Count(limits.slots(), "slot"));
}

}  // namespace muster::core

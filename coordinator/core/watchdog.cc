#include "coordinator/core/watchdog.h"

#include <algorithm>
#include <ranges>

#include "common/base/text.h"
#include "common/base/units.h"
#include "coordinator/core/blame.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/nodes.h"

namespace muster::core {
namespace {

auto GroupOf(const JobEntry& job) {
  return std::views::take(job.record.members(), job.record.world_size());
}

// A broken collective shows that someone failed, but those who notice are the innocent ones.
void WatchBroken(Turn& turn, JobEntry& job, const v1::Member& witness) {
  for (const v1::Member& member : GroupOf(job)) {
    NodeEntry& node = turn.Node(member.node());
    if (!node.hung_up) continue;
    LoseNode(turn, node, "closed its connection");
    return;
  }
  if (!job.broken_at) job.broken_at = turn.now.steady;
  // Wait for long enough that a silent node would have been found.
  if (turn.now.steady - *job.broken_at < turn.state.settings.node_silence + std::chrono::seconds(1))
    return;
  Recover(
      turn, job, [](const v1::Member&) { return false; },
      std::format("{} lost contact with its peers, though all are alive ({}); check the network "
                  "between the nodes",
                  Describe(witness), job.progress.at(witness.launch()).detail()));
}

Duration StallLimit(const Turn& turn, const JobEntry& job) {
  const Duration slowest(job.record.slowest_step_milliseconds());
  return slowest == Duration() ? turn.state.settings.first_step
                               : std::max(turn.state.settings.min_stall, 10 * slowest);
}

// `what` completes a sentence that starts with their names. Returns false if there are none.
bool ReplaceStuck(Turn& turn, JobEntry& job, const MemberFilter& is_stuck,
                  const std::string& what) {
  std::set<int64_t> stuck;
  std::set<std::string> nodes;
  std::vector<std::string> names;
  for (const v1::Member& member : job.record.members()) {
    if (!is_stuck(member)) continue;
    stuck.insert(member.launch());
    nodes.insert(member.node());
    names.push_back(Describe(member));
  }
  if (stuck.empty()) return false;
  if (nodes.size() == 1) {
    BlameDeath(turn, job, turn.Node(*nodes.begin()), "its rank " + what);
    CountDeath(turn, turn.Node(*nodes.begin()), job);
  }
  Recover(
      turn, job, [&](const v1::Member& member) { return stuck.contains(member.launch()); },
      std::format("{} {}", Join(names), what));
  return true;
}

void WatchStall(Turn& turn, JobEntry& job, bool joining) {
  const Duration limit = joining ? turn.state.settings.join : StallLimit(turn, job);
  const Duration idle = turn.now.steady - job.last_activity;
  if (idle < limit) return;
  const auto is_stuck = [&](const v1::Member& member) {
    const auto progress = job.progress.find(member.launch());
    return member.rank() >= 0 &&
           (!progress->second.waiting() || progress->second.generation() < job.record.generation());
  };
  // If the step was only slow, the next try gets twice the time.
  if (!joining) turn.Change(job).set_slowest_step_milliseconds(limit.count() / 5);
  if (ReplaceStuck(turn, job, is_stuck, "made no progress for " + FormatDuration(idle))) return;
  // A rank that hangs inside a collective looks like one that waits in it, until it is told to
  // stop.
  Dissolve(turn, job);
  job.deadlock = idle;
  job.no_group_before = Duration::max();
  turn.SetReason(job, "every rank waits for the others; finding out which of them respond");
}

// A rank that goes on with a generation that has ended is hung.
void WatchLaggards(Turn& turn, JobEntry& job) {
  const auto lags = [&](const v1::Member& member) {
    const auto found = job.progress.find(member.launch());
    if (found == job.progress.end() || found->second.generation() >= job.record.generation())
      return false;
    const v1::Phase phase = found->second.phase();
    return phase == v1::JOINING || phase == v1::TRAINING || phase == v1::FINISHING ||
           (phase == v1::SAVING && found->second.waiting());
  };
  if (job.deadlock && std::ranges::none_of(job.record.members(), lags)) {
    Recover(
        turn, job, [](const v1::Member&) { return false; },
        std::format("every rank waited {} for the others; check the network between the nodes",
                    FormatDuration(*job.deadlock)));
  } else if (turn.now.steady - job.dissolved_at >= turn.state.settings.respond) {
    const auto is_hung = [&](const v1::Member& member) {
      return lags(member) && (job.deadlock || turn.now.steady - job.moved_at[member.launch()] >=
                                                  StallLimit(turn, job));
    };
    ReplaceStuck(turn, job, is_hung, "hung, and didn't stop when told to");
  }
}

// Returns whether a member's node is in doubt. The ranks are probably training, so no clock runs.
bool AwaitSilentNodes(Turn& turn, JobEntry& job) {
  const auto& members = job.record.members();
  const auto silent = std::ranges::find_if(
      members, [&](const v1::Member& member) { return turn.Node(member.node()).in_doubt; });
  if (silent == members.end()) return false;
  job.last_activity = job.dissolved_at = turn.now.steady;
  job.broken_at.reset();
  if (job.record.state() != v1::RUNNING) return true;
  turn.Change(job).set_state(v1::RECOVERING);
  job.record.set_reason(
      std::format("{} is silent, and no other worker shows that the coordinator's own link works; "
                  "the ranks are left to run",
                  silent->node()));
  turn.Note(job, "warning", job.record.reason());
  return true;
}

std::string DescribeStart(const JobEntry& job, const v1::Member& slowest) {
  const auto found = job.progress.find(slowest.launch());
  const v1::Phase phase = job.PhaseOf(slowest);
  if (phase >= v1::STANDBY) return "the ranks are connecting";
  if (phase == v1::LOADING && IsCommand(job.record.spec()))
    return Describe(slowest) + (found->second.detail().empty() ? " is unpacking its folder"
                                                               : " is " + found->second.detail());
  if (phase == v1::LOADING) return Describe(slowest) + " is loading the model and the data";
  const bool detailed = found != job.progress.end() && !found->second.detail().empty();
  return std::format("{} is fetching {}", Describe(slowest),
                     detailed ? found->second.detail() : "its inputs");
}

void MarkRunning(Turn& turn, JobEntry& job, const v1::Member& slowest) {
  const bool trains = Trains(job.record.spec());
  const std::string doing = trains                         ? "training"
                            : IsCommand(job.record.spec()) ? "running"
                                                           : "generating";
  if (job.record.state() == v1::RECOVERING) {
    turn.Note(job, "recovered",
              std::format("{} again on {}{}", doing, Count(job.record.world_size(), "rank"),
                          job.failed_at ? ", " + FormatDuration(turn.now.steady - *job.failed_at) +
                                              " after the failure was noticed"
                                        : ""));
  } else if (job.record.state() == v1::PENDING) {
    turn.Note(job, "started",
              std::format("{} on {}{}", doing, Count(job.record.world_size(), "rank"),
                          trains ? ", for " + Count(job.record.total_steps(), "step") : ""));
  }
  if (job.record.state() != v1::RUNNING) turn.Change(job).set_state(v1::RUNNING);
  job.failed_at.reset();
  const std::string& detail = job.progress.at(slowest.launch()).detail();
  turn.SetReason(job, detail.empty() ? doing : detail);
}

}  // namespace

void WatchJob(Turn& turn, JobEntry& job) {
  if (AwaitSilentNodes(turn, job)) return;
  if (!IsCommand(job.record.spec())) WatchLaggards(turn, job);
  if (!job.HasGroup()) return;
  const auto group = GroupOf(job);
  const auto phase_of = [&](const v1::Member& member) { return job.PhaseOf(member); };
  if (const auto broken = std::ranges::find(group, v1::BROKEN, phase_of); broken != group.end()) {
    WatchBroken(turn, job, *broken);
    return;
  }
  const v1::Member& slowest = *std::ranges::min_element(group, {}, phase_of);
  const v1::Phase phase = phase_of(slowest);
  // A restarted coordinator has yet to hear from ranks that are in fact training.
  const bool unheard = slowest.pid() != 0 && !job.progress.contains(slowest.launch());
  if (!job.record.saving() && !job.record.handing_over() && !unheard) {
    if (phase >= v1::TRAINING) {
      MarkRunning(turn, job, slowest);
    } else {
      turn.SetReason(job, DescribeStart(job, slowest));
    }
  }
  if (const auto limit = job.settings.recovery.max_silence;
      limit && std::ranges::all_of(group, [&](const v1::Member& member) {
        return phase_of(member) == v1::TRAINING;
      })) {
    if (turn.now.steady - job.last_activity >= *limit) {
      Recover(turn, job, Everyone,
              std::format("the command seems to hang: no rank has printed, reported or saved "
                          "anything for {}, its recovery.max_silence",
                          job.record.spec().recovery().max_silence()));
    }
    return;
  }
  // Downloads, loading and saving take as long as they take. So do commands with no limit.
  const auto writes = [&](const v1::Member& member) {
    return phase_of(member) == v1::SAVING && !job.progress.at(member.launch()).waiting();
  };
  if (phase < v1::STANDBY || IsCommand(job.record.spec()) || std::ranges::any_of(group, writes)) {
    job.last_activity = turn.now.steady;
  } else {
    WatchStall(turn, job, /*joining=*/std::ranges::all_of(group, [&](const v1::Member& member) {
                 return phase_of(member) == v1::JOINING;
               }));
  }
}

}  // namespace muster::core

#include "coordinator/core/replays.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/records.h"
#include "coordinator/core/membership.h"

namespace muster::core {
namespace {

const v1::Checkpoint* StartOf(State& state, const v1::Replay& replay) {
  for (const v1::Checkpoint& checkpoint : FindJob(state, replay.job()).record.checkpoints()) {
    if (checkpoint.manifest().loop().step() == replay.from_step()) return &checkpoint;
  }
  return nullptr;
}

}  // namespace

void RequireStartOf(State& state, const v1::Replay& replay) {
  if (StartOf(state, replay) != nullptr || replay.from_step() == 0) return;
  Fail(ErrorKind::kNotFound, "job {} has just let go of its checkpoint of step {}; try again",
       replay.job(), replay.from_step());
}

void BeginReplay(Turn& turn, JobEntry& job, const v1::Replay& replay) {
  *turn.Change(job).mutable_replay() = replay;
  if (const v1::Checkpoint* start = StartOf(turn.state, replay)) StartFrom(turn, job, *start);
  turn.Note(job, "replaying",
            std::format("replays steps {} to {} of job {}", replay.from_step() + 1,
                        replay.to_step(), replay.job()));
}

// With other numbers than the original had, it may run out of patience sooner.
bool EndsReplay(const JobEntry& job, const v1::LoopState& loop) {
  return job.record.has_replay() &&
         (loop.step() == job.record.replay().to_step() ||
          job.settings.validation.StopsAfter(loop.validations_since_best()));
}

void EndReplay(Turn& turn, JobEntry& job, uint64_t state_hash) {
  v1::Replay& replay = *turn.Change(job).mutable_replay();
  replay.set_found_hash(state_hash);
  const bool agree = state_hash == replay.state_hash();
  const std::vector<std::string> first(replay.nodes().begin(), replay.nodes().end());
  const std::vector<std::string> own = NodesBetween(job.record, 0, INT64_MAX);
  std::string text = std::format("the hashes {}: steps {} to {} of job {} gave {:016x} on {}, and ",
                                 agree ? "agree" : "differ", replay.from_step() + 1,
                                 replay.to_step(), replay.job(), replay.state_hash(), Join(first));
  if (!agree) {
    text += std::format("now {:016x} on {}; verify them on other nodes to tell which is at fault",
                        state_hash, Join(own));
  } else {
    text += "again on " + Join(own);
    if (std::ranges::find_first_of(first, own) != first.end())
      text += "; a node in both could have made one mistake twice, so try others too";
  }
  if (const auto original = turn.state.jobs.find(replay.job()); original != turn.state.jobs.end())
    turn.Note(original->second, "verified", std::format("by job {}, {}", job.id(), text));
  Stop(turn, job, agree ? v1::SUCCEEDED : v1::FAILED, text);
}

}  // namespace muster::core

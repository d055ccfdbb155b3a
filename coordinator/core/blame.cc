#include "coordinator/core/blame.h"

#include <algorithm>
#include <ranges>

#include "common/base/text.h"
#include "coordinator/core/checkpoints.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/nodes.h"
#include "coordinator/core/slots.h"

namespace muster::core {
namespace {

// Whether the job could run, once other jobs have made room, with no new process on the node.
// `staying` of its members are there and well.
bool CanDoWithout(const Turn& turn, const JobEntry& job, const NodeEntry& node,
                  int64_t staying = 0) {
  const v1::Platform& platform = node.record.platform();
  return staying +
             MostSlots(turn, job,
                       [&](const NodeEntry& other) {
                         const auto refusal = job.refusals.find(other.record.name());
                         // A fault that may have passed is forgiven, or the job could go back and
                         // forth for ever.
                         const bool trusted = refusal == job.refusals.end() ||
                                              (!refusal->second.active && refusal->second.proven &&
                                               refusal->second.kind == v1::Failure::NODE_FAULT);
                         // A job that is too large for the GPUs had better fail than crawl on a
                         // CPU.
                         return &other != &node && trusted &&
                                other.record.platform().device_kind() == platform.device_kind();
                       }) >=
         job.settings.resources.min_ranks;
}

void Avoid(const Turn& turn, JobEntry& job, const std::string& node, v1::Failure::Kind kind,
           const std::string& why) {
  Refusal& refusal = job.refusals[node];
  refusal = {kind, why, job.record.step(), turn.now.steady, true, refusal.proven};
}

void BackOff(Turn& turn, JobEntry& job) {
  // The first crash is retried at once; then 1 s, 2 s, 4 s and so on, until a step is finished.
  const int earlier = std::min(job.crashes_in_a_row++, 20);
  const Duration delay = earlier == 0 ? Duration() : Duration(int64_t{500} << earlier);
  job.no_launch_before = turn.now.steady + std::min(delay, turn.state.settings.max_backoff);
}

void TakeCrash(Turn& turn, JobEntry& job, const v1::Member& member, const std::string& why) {
  NodeEntry& node = turn.Node(member.node());
  BackOff(turn, job);
  BlameDeath(turn, job, node, why);
  // A command's own bugs would otherwise take nodes away from everyone.
  if (!IsCommand(job.record.spec())) CountDeath(turn, node, job);
  Recover(turn, job, Only(member), std::format("{}: {}", Describe(member), why));
}

// Another try would only fail again, unless the one node that has seen the error is its cause.
bool KeepsHappening(const Turn& turn, JobEntry& job, const v1::Member& member,
                    const std::string& signature) {
  if (signature.empty()) return false;
  // The contents of the checkpoint tell the place of a command that reports no steps.
  std::string place = std::format("{} {}", signature, job.record.step());
  if (!job.record.checkpoints().empty()) {
    for (const v1::Blob& blob : job.record.checkpoints().rbegin()->manifest().shards())
      place += blob.sha256().substr(0, 8);
  }
  Repeats& repeats = job.repeats[place];
  repeats.nodes.insert(member.node());
  return ++repeats.count >= turn.state.settings.same_errors &&
         (repeats.nodes.size() > 1 || !CanDoWithout(turn, job, turn.Node(member.node())));
}

// The steps since the last checkpoint are sound, so the survivors save them first if they can.
void GiveUp(Turn& turn, JobEntry& job, const v1::Member& member, const std::string& cause) {
  const MemberFilter failed = Only(member);
  if (!job.Live() || !job.HasState(failed) || job.record.step() == job.CheckpointStep()) {
    Stop(turn, job, v1::FAILED, cause);
    return;
  }
  DropMembers(turn, job, failed);
  job.fail_reason = cause;
  SaveAndRelease(turn, job, "before it fails");
}

void TakeRefusal(Turn& turn, JobEntry& job, const v1::Member& member, v1::Failure::Kind kind,
                 const std::string& why) {
  const std::string cause = std::format("{}: {}", Describe(member), why);
  const bool agreed =
      kind == v1::Failure::PERMANENT && std::ranges::any_of(job.refusals, [&](const auto& other) {
        return other.first != member.node() && other.second.why == why && !other.second.proven;
      });
  const auto earlier = job.refusals.find(member.node());
  const bool proven = earlier != job.refusals.end() && earlier->second.proven;
  const int64_t staying =
      std::ranges::count(job.record.members(), member.node(), &v1::Member::node) - 1;
  if (!agreed && (proven || CanDoWithout(turn, job, turn.Node(member.node()), staying))) {
    Avoid(turn, job, member.node(), kind, why);
    Recover(turn, job, Only(member),
            std::format("{}; the job goes on without {}", cause, member.node()), /*charge=*/false);
  } else if (kind == v1::Failure::NODE_FAULT) {
    // It may pass, and so may the other nodes' faults have.
    std::erase_if(job.refusals, [&](const auto& other) { return other.second.kind == kind; });
    TakeCrash(turn, job, member, why);
  } else if (kind == v1::Failure::PERMANENT) {
    Stop(turn, job, v1::FAILED, why);
  } else {
    GiveUp(turn, job, member, cause);
  }
}

// A member that holds the same part as rank 0, on the other node with most room.
v1::Member* FindOtherExporter(const Turn& turn, JobEntry& job, const v1::Member& failed) {
  const auto room = [&](const v1::Member& member) {
    return turn.Node(member.node()).record.health().free_disk_bytes();
  };
  v1::Member* best = nullptr;
  for (v1::Member& member : *job.record.mutable_members()) {
    if (job.layout().shard != Sharding::kNone || member.rank() < 0 ||
        member.rank() % job.layout().replica_size() != 0 || member.node() == failed.node())
      continue;
    if (best == nullptr || room(member) > room(*best)) best = &member;
  }
  return best;
}

}  // namespace

void TakeFailure(Turn& turn, JobEntry& job, const v1::Member& member, const v1::Failure& failure,
                 bool incomplete) {
  const std::string& why = failure.message();
  v1::Failure::Kind kind = failure.kind();
  const bool checkpoint_is_lost =
      kind == v1::Failure::BAD_CHECKPOINT && incomplete && !job.record.checkpoints().empty();
  // One node's word is no evidence against a checkpoint that the coordinator has whole.
  if (kind == v1::Failure::BAD_CHECKPOINT) kind = v1::Failure::NODE_FAULT;
  const bool crashed = kind == v1::Failure::CRASH || !v1::Failure::Kind_IsValid(kind);
  if (member.rank() < 0) {
    NodeEntry& node = turn.Node(member.node());
    turn.Note(job, "warning", std::format("{}: {}", Describe(member), why));
    if (!crashed) Avoid(turn, job, member.node(), kind, why);
    DropMembers(turn, job, Only(member));
    BackOff(turn, job);
    if (crashed) CountDeath(turn, node, job);
  } else if (kind == v1::Failure::STATE_LOST) {
    Recover(turn, job, Everyone, why, /*charge=*/false);
  } else if (checkpoint_is_lost) {
    const std::string verdict = std::format(
        "the checkpoint of step {} is unusable ({}), and is set aside", job.CheckpointStep(), why);
    SetLatestAside(turn, job);
    Recover(turn, job, Everyone, verdict, /*charge=*/false);
  } else if (KeepsHappening(turn, job, member, failure.signature())) {
    const std::string cause = std::format("{}: {}", Describe(member), why);
    turn.Note(job, "failure", cause);
    Stop(turn, job, v1::FAILED,
         std::format(
             "{0}; the same error came {1} times at the same place, so it isn't tried again. "
             "See `jobctl logs {2}`, mend the code, then `jobctl resume {2} --folder DIR`",
             cause, turn.state.settings.same_errors, job.id()));
  } else if (crashed) {
    TakeCrash(turn, job, member, why);
  } else {
    TakeRefusal(turn, job, member, kind, why);
  }
}

void TakeFailedExport(Turn& turn, JobEntry& job, v1::Member& member, const std::string& why) {
  const Settings& settings = turn.state.settings;
  const std::string cause =
      std::format("{} can't write the finished model: {}", Describe(member), why);
  if (!job.export_failing_since) {
    turn.Note(job, "warning", cause + "; the model waits in memory");
    job.export_failing_since = turn.now.steady;
  }
  const Duration failing = turn.now.steady - *job.export_failing_since;
  if (failing >= settings.death_window && CanDoWithout(turn, job, turn.Node(member.node()))) {
    job.export_failing_since.reset();
    TakeRefusal(turn, job, member, v1::Failure::NODE_FAULT, why);
    return;
  }
  Dissolve(turn, job);
  if (v1::Member* other = FindOtherExporter(turn, job, member);
      other != nullptr && member.rank() == 0) {
    member.set_rank(other->rank());
    other->set_rank(0);
  }
  job.no_group_before = turn.now.steady + std::min(failing, settings.max_backoff);
  turn.SetReason(job, cause);
}

void BlameDeath(Turn& turn, JobEntry& job, const NodeEntry& node, const std::string& why) {
  const size_t limit = turn.state.settings.deaths_for_quarantine;
  const size_t here = ++job.deaths[node.record.name()];
  size_t elsewhere = 0;
  for (const auto& [name, count] : job.deaths) elsewhere += name == node.record.name() ? 0 : count;
  if (here < limit || here <= 2 * elsewhere || !CanDoWithout(turn, job, node)) return;
  Avoid(turn, job, node.record.name(), v1::Failure::NODE_FAULT, why);
  if (here > limit) turn.Change(job).set_restarts_forgiven(job.record.restarts_forgiven() + 1);
}

void CompareData(Turn& turn, JobEntry& job, const v1::Member& member) {
  const auto progress_of = [&](const v1::Member& each) -> const v1::Progress& {
    const auto found = job.progress.find(each.launch());
    return found == job.progress.end() ? v1::Progress::default_instance() : found->second;
  };
  job.data_hashes[member.node()] = progress_of(member).data_sha256();
  // What most nodes read is right, counting earlier tries. In a tie, it is what was trained on.
  const auto standing = [&](const v1::Member& each) {
    const v1::Progress& progress = progress_of(each);
    const auto votes =
        std::ranges::count(std::views::values(job.data_hashes), progress.data_sha256());
    return std::tuple(!progress.data_sha256().empty(), votes, progress.work_done() > 0);
  };
  const v1::Member trusted = *std::ranges::max_element(job.record.members(), {}, standing);
  const std::string hash = progress_of(trusted).data_sha256();
  const std::string why =
      "it made other examples of the job's data than its peers did; suspect its memory, or the "
      "libraries that it loads";
  std::erase_if(job.refusals, [&](const auto& refusal) {
    return refusal.second.why == why && job.data_hashes[refusal.first] == hash;
  });
  v1::Failure failure;
  failure.set_kind(v1::Failure::NODE_FAULT);
  failure.set_message(why);
  bool disagreed = false;
  for (;;) {
    const auto odd = std::ranges::find_if(job.record.members(), [&](const v1::Member& each) {
      return !progress_of(each).data_sha256().empty() && progress_of(each).data_sha256() != hash;
    });
    if (odd == job.record.members().end()) break;
    TakeFailure(turn, job, *odd, failure, /*incomplete=*/false);
    disagreed = true;
  }
  // If newcomers keep disagreeing, it may be those who stay that read it wrongly.
  if (disagreed && job.crashes_in_a_row >= 3 && !job.record.members().empty())
    SaveAndRelease(turn, job, "to read its data again");
}

void NoteStep(JobEntry& job, const std::string& node, int64_t step) {
  for (auto& [name, refusal] : job.refusals) refusal.proven |= name != node && step > refusal.step;
  if (const auto own = job.refusals.find(node);
      own != job.refusals.end() && !own->second.active && step > own->second.step)
    job.refusals.erase(own);
}

void RetryAvoidedNodes(Turn& turn, JobEntry& job) {
  const Settings& settings = turn.state.settings;
  const auto is_stranded = [&] {
    const auto open = [&](const NodeEntry& node) {
      return job.Avoids(node.record.name()) == nullptr;
    };
    return !job.HasGroup() && MostSlots(turn, job, open) < job.settings.resources.min_ranks;
  };
  for (auto& [name, refusal] : job.refusals) {
    const Duration age = turn.now.steady - refusal.time;
    if (refusal.active && age >= settings.retry_node &&
        (age >= settings.quarantine || is_stranded()))
      refusal.active = false;
  }
}

}  // namespace muster::core

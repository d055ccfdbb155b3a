#include "coordinator/core/checkpoints.h"

#include <algorithm>

#include "common/base/units.h"
#include "common/records/records.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/replays.h"
#include "coordinator/core/replicas.h"

namespace muster::core {
namespace {

constexpr int kMaxWaitingParts = 3;

void Release(Turn& turn, const v1::Checkpoint& checkpoint) {
  for (const v1::Blob& blob : BlobsOf(checkpoint.manifest()))
    turn.effects.released_blobs.push_back(blob.sha256());
}

void RemoveCheckpoint(Turn& turn, JobEntry& job, int index) {
  Release(turn, job.record.checkpoints(index));
  turn.Change(job).mutable_checkpoints()->DeleteSubrange(index, 1);
}

void Commit(Turn& turn, JobEntry& job, std::vector<v1::CheckpointPart> parts) {
  v1::Job& record = turn.Change(job);
  if (IsCommand(record.spec())) {
    // Its parts are only numbered, since the ranks that save may not be those that report steps.
    parts[0].mutable_loop()->set_step(record.step());
    parts[0].mutable_loop()->set_train_seconds(record.latest().train_seconds());
  }
  const int64_t step = parts[0].loop().step();
  v1::Manifest manifest = AssembleManifest(parts);
  if (!record.checkpoints().empty() && job.CheckpointStep() == step) {
    // A pause saves without scoring, and may save the step that was saved last.
    const v1::Manifest& same = record.checkpoints().rbegin()->manifest();
    if (same.has_validation_loss()) manifest.set_validation_loss(same.validation_loss());
    RemoveCheckpoint(turn, job, record.checkpoints_size() - 1);
  }
  ReleaseSetAside(turn, job, step);
  v1::Checkpoint& checkpoint = *record.add_checkpoints();
  *checkpoint.mutable_manifest() = manifest;
  checkpoint.set_time(turn.now.wall);
  uint64_t bytes = 0;
  std::map<std::string, int> writers;
  for (const v1::SavedFile& file : manifest.files())
    writers.emplace(file.blob().sha256(), file.rank());
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    const v1::Blob& blob = manifest.shards(shard);
    bytes += blob.size();
    const int rank = shard < std::ssize(parts) ? shard : writers.at(blob.sha256());
    KeepShard(record, checkpoint, shard, record.members(rank).node());
  }
  turn.Note(
      job, "checkpoint",
      IsCommand(record.spec()) ? std::format("saved the checkpoint folder ({})", FormatBytes(bytes))
      : !Trains(record.spec())
          ? "saved the predictions so far"
          : std::format("saved step {} ({}){}", step, FormatBytes(bytes),
                        manifest.has_validation_loss()
                            ? std::format("; validation loss {:.4f}", manifest.validation_loss())
                            : ""));
  KeepCheckpoints(turn, job, record.spec().checkpoint().keep());
}

void ReleaseIfSaving(Turn& turn, JobEntry& job) {
  if (!job.record.saving()) return;
  turn.Note(job, "released", "saved, and freed its slots");
  RollBack(turn, job);
  if (job.record.state() == v1::RUNNING) job.record.set_state(v1::PENDING);
}

}  // namespace

void TakePart(Turn& turn, JobEntry& job, v1::Member& member, const v1::CheckpointPart& part) {
  v1::Job& record = turn.Change(job);
  if (IsCommand(record.spec()) && part.format_version() < kCommandCheckpointFormat) {
    // On a worker of an earlier release, only rank 0 saves.
    if (member.rank() != 0) return;
    Commit(turn, job, {part});
    return ReleaseIfSaving(turn, job);
  }
  for (v1::SavedFile& file : *(*member.add_parts() = part).mutable_files())
    file.set_rank(member.rank());
  if (member.parts_size() > kMaxWaitingParts) {
    ReleasePart(turn, member.parts(0));
    member.mutable_parts()->DeleteSubrange(0, 1);
  }
  const int64_t step = part.loop().step();
  const auto step_of = [](const v1::CheckpointPart& other) { return other.loop().step(); };
  std::vector<v1::CheckpointPart> parts;
  for (int rank = 0; rank < record.world_size(); ++rank) {
    const auto& delivered = record.members(rank).parts();
    const auto found = std::ranges::find(delivered, step, step_of);
    if (found == delivered.end()) return;
    parts.push_back(*found);
  }
  const auto odd = std::ranges::find_if(parts, [&](const v1::CheckpointPart& other) {
    return other.fingerprint() != parts[0].fingerprint();
  });
  if (odd != parts.end()) {
    Recover(turn, job, Everyone,
            std::format("{} has other weights than rank 0 at step {}; suspect its memory",
                        Describe(record.members(static_cast<int>(odd - parts.begin()))), step));
    return;
  }
  for (v1::Member& other : *record.mutable_members()) {
    auto& waiting = *other.mutable_parts();
    while (!waiting.empty() && step_of(waiting[0]) <= step) {
      ReleasePart(turn, waiting[0]);
      waiting.DeleteSubrange(0, 1);
    }
  }
  if (EndsReplay(job, parts[0].loop())) {
    EndReplay(turn, job, AssembleManifest(parts).state_hash());
    while (record.state() == v1::SUCCEEDED && !record.checkpoints().empty())
      RemoveCheckpoint(turn, job, 0);
    return ReleaseSetAside(turn, job, INT64_MAX);
  }
  // Ranks that went back to a snapshot may be behind the last checkpoint.
  if (step >= job.CheckpointStep() || IsCommand(record.spec())) Commit(turn, job, parts);
  ReleaseIfSaving(turn, job);
}

void ReleasePart(Turn& turn, const v1::CheckpointPart& part) {
  for (const v1::Blob& blob : BlobsOf(part)) turn.effects.released_blobs.push_back(blob.sha256());
}

int KeepCheckpoints(Turn& turn, JobEntry& job, int64_t keep) {
  const std::vector<int> surplus = SurplusCheckpoints(ManifestsOf(job.record.checkpoints()), keep);
  for (const int index : surplus) RemoveCheckpoint(turn, job, index);
  return static_cast<int>(surplus.size());
}

void TakeFailedSave(Turn& turn, JobEntry& job, const std::string& cause) {
  turn.Note(job, "warning", cause + "; the job goes on, and its last checkpoint stays");
  if (!job.record.saving()) return;
  // Stopping now would lose steps, so the ranks carry on.
  turn.Change(job).set_saving(false);
  job.record.set_pause_requested(false);
  job.no_save_before = turn.now.steady + turn.state.settings.retry_save;
  Dissolve(turn, job);
}

void SetLatestAside(Turn& turn, JobEntry& job) {
  v1::Job& record = turn.Change(job);
  auto& aside = *record.mutable_set_aside();
  aside.AddAllocated(record.mutable_checkpoints()->ReleaseLast());
  std::rotate(aside.begin(), aside.end() - 1, aside.end());
}

void TakeBackCheckpoints(Turn& turn, JobEntry& job) {
  if (job.record.set_aside().empty()) return;
  v1::Job& record = turn.Change(job);
  record.mutable_checkpoints()->MergeFrom(record.set_aside());
  record.clear_set_aside();
  GoToCheckpoint(turn, job);
}

void ReleaseSetAside(Turn& turn, JobEntry& job, int64_t step) {
  const int64_t kept = LastKeptStep(job.record);
  auto& aside = *turn.Change(job).mutable_set_aside();
  while (!aside.empty() && aside[0].manifest().loop().step() <= step) {
    Release(turn, aside[0]);
    aside.DeleteSubrange(0, 1);
  }
  if (LastKeptStep(job.record) < kept)
    turn.effects.rows.drop_metrics_after[job.id()] = LastKeptStep(job.record);
}

}  // namespace muster::core

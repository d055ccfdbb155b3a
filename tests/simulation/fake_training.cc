#include "tests/simulation/fake_training.h"

#include <algorithm>
#include <format>

#include "common/records/snapshots.h"
#include "tests/simulation/fake_disk.h"

namespace muster::simulation {
namespace {

void Save(const Rank& rank) {
  const FakeTrainer& trainer = *rank.trainer;
  v1::JournalEntry entry;
  v1::CheckpointPart& part = *entry.mutable_part();
  part.mutable_loop()->set_step(trainer.step);
  part.set_rank(trainer.placement().rank());
  part.set_fingerprint(trainer.step);
  part.set_validation_loss(std::abs(static_cast<double>(trainer.step) - 32));
  part.mutable_shard()->set_sha256(std::format(
      "{} step {} rank {}", trainer.assignment.start().spec().name(), trainer.step, part.rank()));
  rank.worker->Record(trainer, entry);
}

constexpr int kSnapshotEvery = 4;

void ReportSnapshots(FakeTrainer& trainer) {
  trainer.progress.clear_snapshots();
  for (const v1::SnapshotShares& held : trainer.snapshots) {
    if (!held.shares().empty()) (*trainer.progress.add_snapshots() = held).clear_step();
  }
}

void TakeSnapshot(FakeTrainer& trainer) {
  v1::SnapshotShares& held = trainer.snapshots.at(trainer.next_slot);
  trainer.next_slot = 1 - trainer.next_slot;
  held.Clear();
  held.set_generation(trainer.placement().generation());
  held.set_step(trainer.step);
  held.set_ranks(trainer.placement().world_size());
  held.add_shares(trainer.placement().rank());
  trainer.copying = true;
}

void FinishCopy(FakeTrainer& trainer) {
  if (!std::exchange(trainer.copying, false)) return;
  const v1::Placement& placement = trainer.placement();
  for (int rank = 0; rank < placement.world_size(); ++rank) {
    if (rank != placement.rank() && placement.keepers(rank) == placement.rank())
      trainer.snapshots.at(1 - trainer.next_slot).add_shares(rank);
  }
  ReportSnapshots(trainer);
  if (placement.hand_over()) trainer.progress.set_phase(v1::STANDBY);
}

std::optional<v1::SnapshotShares> LatestAmong(const std::vector<Rank>& ranks) {
  std::vector<v1::SnapshotShares> held;
  for (const Rank& rank : ranks)
    held.insert(held.end(), rank.trainer->snapshots.begin(), rank.trainer->snapshots.end());
  return LatestWholeSnapshot(held);
}

void Arrange(const std::vector<Rank>& ranks) {
  const auto latest = LatestAmong(ranks);
  const v1::Placement& placement = ranks[0].trainer->placement();
  const bool able =
      !placement.keepers().empty() && std::ranges::none_of(ranks, [](const Rank& rank) {
        return rank.worker->lacks_room_for_snapshots;
      });
  for (const auto& [worker, trainer] : ranks) {
    trainer->progress.set_takes_snapshots(able);
    trainer->takes_snapshots = able && (ranks.size() > 1 || placement.hand_over());
    if (!trainer->takes_snapshots) trainer->snapshots = {};
    trainer->next_slot = latest && IsSameSnapshot(trainer->snapshots[0], *latest) ? 1 : 0;
    ReportSnapshots(*trainer);
    if (trainer->takes_snapshots) {
      TakeSnapshot(*trainer);
    } else if (placement.hand_over()) {
      trainer->progress.set_phase(v1::STANDBY);
    }
  }
}

void Meet(const std::vector<Rank>& ranks) {
  int64_t highest = -1;
  for (const auto& [worker, trainer] : ranks) {
    if (trainer->placement().rendezvous_size() < std::ssize(ranks)) return;
    if (trainer->progress.has_state()) highest = std::max(highest, trainer->step);
  }
  for (const Rank& rank : ranks) {
    Require(rank.trainer->progress.data_sha256() == ranks[0].trainer->progress.data_sha256(),
            "ranks that meet have the same data");
  }
  // One that is a step behind has all that it needs to finish that step.
  const auto is_held = [&](const Rank& wanted) {
    return std::ranges::any_of(ranks, [&](const Rank& rank) {
      return rank.trainer->progress.has_state() && rank.trainer->step >= highest - 1 &&
             rank.trainer->coordinate.value().HoldsTheSameAs(wanted.trainer->coordinate.value());
    });
  };
  const bool whole = std::ranges::all_of(ranks, is_held);
  const auto snapshot = whole ? std::nullopt : LatestAmong(ranks);
  // Taking a snapshot up takes a tick, during which no rank has a whole state.
  if (snapshot && highest >= 0) {
    for (const Rank& rank : ranks) rank.trainer->progress.set_has_state(false);
    return;
  }
  for (const Rank& rank : ranks) {
    FakeTrainer& trainer = *rank.trainer;
    if (!whole && !snapshot) {
      rank.worker->End(trainer, v1::Failure::STATE_LOST);
      continue;
    }
    trainer.step = snapshot ? snapshot->step() : highest;
    if (v1::JournalEntry entry; snapshot) {
      entry.set_restored_step(trainer.step);
      rank.worker->Record(trainer, entry);
    }
    trainer.progress.set_has_state(true);
    trainer.progress.set_waiting(false);
    trainer.progress.set_phase(trainer.placement().save_and_stop() ? v1::SAVING : v1::TRAINING);
    if (trainer.placement().save_and_stop()) Save(rank);
  }
  if ((whole || snapshot) && !ranks[0].trainer->placement().save_and_stop()) Arrange(ranks);
}

void Step(const Rank& rank) {
  FakeTrainer& trainer = *rank.trainer;
  FinishCopy(trainer);
  if (trainer.placement().hand_over()) return;
  v1::JournalEntry entry;
  if (trainer.step == trainer.progress.total_steps()) {
    trainer.progress.set_phase(v1::SAVING);
    const std::string weights =
        std::format("{} after {}", trainer.assignment.start().spec().name(), trainer.step);
    entry.mutable_result()->set_weights_sha256(weights);
    entry.mutable_result()->add_files()->mutable_blob()->set_sha256(weights);
    if (rank.worker->disk_is_full && trainer.placement().rank() == 0) {
      trainer.progress.set_phase(v1::STANDBY);
      entry.set_export_failed("the disk is full");
    }
    rank.worker->Record(trainer, entry);
    return;
  }
  trainer.progress.set_work_done(trainer.progress.work_done() + 1);
  entry.mutable_metrics()->set_step(++trainer.step);
  entry.mutable_metrics()->set_step_seconds(0.1);
  rank.worker->Record(trainer, entry);
  if (trainer.step % kCheckpointEvery == 0) Save(rank);
  // Any rank that finished this step has shown that all had the last snapshot.
  if (trainer.takes_snapshots && trainer.step % kSnapshotEvery == 0) TakeSnapshot(trainer);
}

}  // namespace

void AdvanceGroup(const std::vector<Rank>& ranks, bool tear) {
  const auto all_are = [&](v1::Phase phase) {
    return std::ranges::all_of(
        ranks, [&](const Rank& rank) { return rank.trainer->progress.phase() == phase; });
  };
  const auto break_from = [&](size_t first) {
    for (size_t i = first; i < ranks.size(); ++i) {
      if (ranks[i].trainer->progress.phase() == v1::TRAINING)
        ranks[i].trainer->progress.set_phase(v1::BROKEN);
    }
  };
  const bool whole = std::ssize(ranks) == ranks[0].trainer->placement().world_size();
  if (std::ranges::any_of(ranks, [](const Rank& rank) { return rank.trainer->hung; })) {
    for (const Rank& rank : ranks)
      rank.trainer->progress.set_waiting(!rank.trainer->hung || rank.trainer->hung_in_collective);
  } else if (whole && all_are(v1::JOINING)) {
    Meet(ranks);
  } else if (!whole || !all_are(v1::TRAINING)) {
    break_from(0);
  } else if (tear) {
    for (const Rank& rank : ranks) FinishCopy(*rank.trainer);
    if (ranks[0].trainer->progress.phase() == v1::TRAINING) Step(ranks[0]);
    break_from(1);
  } else {
    std::ranges::for_each(ranks, Step);
  }
}

}  // namespace muster::simulation

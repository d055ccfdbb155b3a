#include "tests/simulation/fake_training.h"

#include <algorithm>
#include <format>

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
  for (const Rank& rank : ranks) {
    FakeTrainer& trainer = *rank.trainer;
    if (!whole) {
      rank.worker->End(trainer, v1::Failure::STATE_LOST);
      continue;
    }
    trainer.step = highest;
    trainer.progress.set_has_state(true);
    trainer.progress.set_waiting(false);
    trainer.progress.set_phase(trainer.placement().save_and_stop() ? v1::SAVING : v1::TRAINING);
    if (trainer.placement().save_and_stop()) Save(rank);
  }
}

void Step(const Rank& rank) {
  FakeTrainer& trainer = *rank.trainer;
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
    Step(ranks[0]);
    break_from(1);
  } else {
    std::ranges::for_each(ranks, Step);
  }
}

}  // namespace muster::simulation

#include "tests/simulation/fake_worker.h"

#include <algorithm>

namespace muster::simulation {

FakeWorker::FakeWorker(const std::string& name, int slots, int incarnation) {
  hello.set_name(name);
  hello.set_identity(name);
  hello.set_machine(name);
  hello.set_incarnation(std::to_string(incarnation));
  hello.set_slots(slots);
  hello.mutable_platform()->set_device_kind("cpu");
}

void FakeWorker::Obey(const v1::Orders& orders) {
  if (orders.sequence() <= last_orders) return;
  last_orders = orders.sequence();
  hello.set_revision(orders.revision());
  while (!journal_.empty() && journal_.front().sequence() <= orders.journal_ack())
    journal_.pop_front();
  held_.clear();
  for (const v1::BlobSource& source : orders.hold()) held_.push_back(source.blob().sha256());
  auto previous = std::exchange(trainers, {});
  for (const v1::Assignment& assignment : orders.assignments()) {
    const std::pair key(assignment.job(), assignment.launch());
    if (auto kept = previous.extract(key);
        kept && kept.mapped().assignment.tag() == assignment.tag()) {
      *kept.mapped().assignment.mutable_placement() = assignment.placement();
      trainers.insert(std::move(kept));
    } else if (assignment.has_start()) {
      trainers[key].assignment = assignment;
      trainers[key].progress.set_phase(v1::LOADING);
    }
  }
}

v1::Report FakeWorker::NextReport() {
  v1::Report report;
  report.set_sequence(++report_sequence_);
  report.set_leaving(leaving);
  for (const auto& [key, trainer] : trainers) {
    v1::RankStatus& status = *report.add_ranks();
    status.set_job(key.first);
    status.set_launch(key.second);
    status.set_tag(trainer.assignment.tag());
    status.set_pid(static_cast<int>(1000 + key.second));
    *status.mutable_progress() = trainer.progress;
  }
  report.mutable_journal()->Assign(journal_.begin(), journal_.end());
  report.mutable_held()->Assign(held_.begin(), held_.end());
  return report;
}

void FakeWorker::Tick(const std::set<std::string>& lost) {
  for (auto& [key, trainer] : trainers) {
    v1::Progress& progress = trainer.progress;
    const v1::Launch& launch = trainer.assignment.start();
    if (trainer.ended || trainer.hung) continue;
    if (defect && progress.work_done() >= steps_before_defect) {
      End(trainer, *defect);
      continue;
    }
    if (progress.phase() == v1::LOADING) {
      if (--trainer.ticks_to_load > 0) continue;
      if (std::ranges::any_of(launch.checkpoint().shards(), [&](const v1::Blob& shard) {
            return lost.contains(shard.sha256());
          })) {
        End(trainer, v1::Failure::BAD_CHECKPOINT);
        continue;
      }
      progress.set_data_sha256(misreads_data ? "misread" : "data");
      progress.set_phase(v1::STANDBY);
      progress.set_has_state(launch.from_storage());
      progress.set_total_steps(launch.spec().train().steps());
      trainer.step = launch.checkpoint().loop().step();
    }
    const v1::Placement& placement = trainer.placement();
    if (placement.generation() <= progress.generation()) continue;
    trainer.copying = false;
    progress.set_phase(placement.world_size() > 0 ? v1::JOINING : v1::STANDBY);
    progress.set_waiting(placement.world_size() > 0);
    if (placement.world_size() == 0) continue;
    const MeshCoordinate coordinate{LayoutOf(launch.spec()), placement.rank(),
                                    placement.world_size()};
    if (trainer.coordinate && !trainer.coordinate->HoldsTheSameAs(coordinate))
      progress.set_has_state(false);
    trainer.coordinate = coordinate;
    progress.set_generation(placement.generation());
    progress.clear_rendezvous();
    (*progress.mutable_rendezvous())[std::to_string(placement.rank())] = "address";
  }
}

void FakeWorker::Record(const FakeTrainer& trainer, v1::JournalEntry entry) {
  entry.set_sequence(++journal_sequence_);
  entry.set_job(trainer.assignment.job());
  entry.set_launch(trainer.assignment.launch());
  entry.set_tag(trainer.assignment.tag());
  entry.set_generation(trainer.progress.generation());
  journal_.push_back(std::move(entry));
}

void FakeWorker::End(FakeTrainer& trainer, v1::Failure::Kind kind) {
  if (std::exchange(trainer.ended, true)) return;
  v1::JournalEntry entry;
  entry.mutable_failure()->set_kind(kind);
  entry.mutable_failure()->set_message("it ended");
  Record(trainer, entry);
}

}  // namespace muster::simulation

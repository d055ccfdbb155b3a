#include "worker/trainer/loop/saver.h"

#include "common/base/text.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/parallel/whole_state.h"

namespace muster {

Saver::Saver(const Replica& replica, Host& host)
    : replica_(replica), host_(host), interval_(replica.settings.checkpoint.every) {}

SaveVote Saver::Vote() const {
  return {.due = Clock::now() - last_save_ >=
                 Seconds(interval_.unit == Interval::Unit::kSeconds ? interval_.amount : 300),
          .busy = Busy()};
}

bool Saver::IsDue(const StepOutcome& outcome) const {
  if (replica_.StepsAreDone()) return false;  // The export follows at once.
  return interval_.unit == Interval::Unit::kSeconds ? IsDue(outcome.vote)
                                                    : replica_.Passed(interval_, outcome.metrics);
}

void Saver::Save(const v1::Placement& placement, std::optional<double> validation_loss) {
  while (Busy()) {
    if (host_.Superseded(placement.generation())) throw Interrupted();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  replica_.RequireFiniteWeights();
  const Parameters& parameters = replica_.model->parameters;
  const RankPlace& place = *replica_.place;
  v1::JournalEntry entry;
  entry.set_generation(placement.generation());
  *entry.mutable_part()->mutable_loop() = replica_.loop;
  if (validation_loss) entry.mutable_part()->set_validation_loss(*validation_loss);
  entry.mutable_part()->set_fingerprint(FingerprintOfCopy(place, parameters, parameters.weights()));
  if (!snapshot_) snapshot_.emplace(replica_.Exporter().Describe());
  snapshot_->Take(replica_.State(), replica_.findings, placement.rank(), placement.world_size(),
                  [&](const ParameterInfo& info, int rank) { return place.ShareOf(info, rank); });
  Settle(replica_.device);
  last_save_ = Clock::now();
  writing_ = true;
  writer_ = std::jthread([this, &snapshot = *snapshot_, entry,
                          ranks = placement.world_size()]() mutable {
    const int64_t step = entry.part().loop().step();
    try {
      snapshot.Write(host_.CheckpointStore(step, ranks), *entry.mutable_part());
      host_.Record(entry);
    } catch (const std::exception& error) {
      entry.set_save_failed(std::format("can't save step {}: {}", step, Printable(error.what())));
      host_.Record(entry);
    }
    writing_ = false;
  });
}

void Saver::Flush() {
  if (writer_.joinable()) writer_.join();
}

}  // namespace muster

#include "worker/trainer/loop/saver.h"

#include "common/base/text.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/parallel/whole_state.h"

namespace muster {

Saver::Saver(const Rank& rank, Host& host)
    : rank_(rank), host_(host), interval_(rank.job().settings.checkpoint.every) {}

SaveVote Saver::Vote() const {
  return {.due = Clock::now() - last_save_ >=
                 Seconds(interval_.unit == Interval::Unit::kSeconds ? interval_.amount : 300),
          .busy = Busy()};
}

bool Saver::IsDue(const StepOutcome& outcome) const {
  // The export follows at once, so only an extension has a use for this one.
  if (rank_.state().StepsAreDone()) return rank_.job().settings.checkpoint.last;
  return interval_.unit == Interval::Unit::kSeconds
             ? IsDue(outcome.vote)
             : rank_.state().Passed(interval_, outcome.metrics);
}

bool Saver::IsDueByClock() const {
  const SaveVote own = Vote();
  const RankTable votes = rank_.world().AllGather({own.due ? 1.0 : 0.0, own.busy ? 1.0 : 0.0});
  return IsDue(SaveVote{Total(votes, 0) > 0, Total(votes, 1) > 0});
}

void Saver::Save(const v1::Placement& placement, std::optional<double> validation_loss) {
  while (Busy()) {
    if (host_.Superseded(placement.generation())) throw Interrupted();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  rank_.state().RequireFiniteWeights();
  const Parameters& parameters = rank_.model().parameters;
  const RankPlace& place = rank_.place();
  v1::JournalEntry entry;
  entry.set_generation(placement.generation());
  *entry.mutable_part()->mutable_loop() = rank_.state().loop();
  if (validation_loss) entry.mutable_part()->set_validation_loss(*validation_loss);
  entry.mutable_part()->set_fingerprint(FingerprintOfCopy(place, parameters, parameters.weights()));
  if (!share_) share_.emplace(rank_.Exporter().Describe());
  share_->Take(rank_.state().Buffers(), rank_.state().findings(), placement.rank(),
               placement.world_size(),
               [&](const ParameterInfo& info, int other) { return place.ShareOf(info, other); });
  Settle(rank_.device());
  last_save_ = Clock::now();
  writing_ = true;
  writer_ = std::jthread([this, &share = *share_, entry, ranks = placement.world_size(),
                          by_parcel = place.by_parcel()]() mutable {
    const int64_t step = entry.part().loop().step();
    try {
      share.Write(host_.CheckpointStore(step, ranks), *entry.mutable_part());
      if (by_parcel) entry.mutable_part()->set_state_hash(share.StateHash());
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

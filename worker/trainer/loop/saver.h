#pragma once

#include <atomic>
#include <thread>

#include "common/base/units.h"
#include "common/base/waiting.h"
#include "worker/trainer/checkpoint/checkpoint.h"
#include "worker/trainer/loop/step.h"

namespace muster {

// Decides when to save, and writes this rank's part in the background.
class Saver {
 public:
  Saver(const Rank& rank, Host& host);

  SaveVote Vote() const;
  // The same on every rank, after the step that gave `outcome`.
  bool IsDue(const StepOutcome& outcome) const;
  // Likewise during generation, which saves by the clock whatever the job's interval. It takes a
  // collective.
  bool IsDueByClock() const;
  // Waits for the previous part, copies its share, and returns while it is written. A failure to
  // write is recorded, not thrown.
  void Save(const v1::Placement& placement, std::optional<double> validation_loss);
  // Waits for the part being written, if any.
  void Flush();

 private:
  static bool IsDue(SaveVote pooled) { return pooled.due && !pooled.busy; }
  bool Busy() const { return writing_ || !host_.ReadyForPart(); }

  const Rank& rank_;
  Host& host_;
  Interval interval_;
  Clock::time_point last_save_ = Clock::now();
  std::optional<CheckpointShare> share_;  // From the first save. The writer's while `writing_`.
  std::atomic<bool> writing_ = false;
  std::jthread writer_;
};

}  // namespace muster

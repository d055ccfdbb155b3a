#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "worker/agent/trainer_process.h"

namespace muster {

// Keeps one trainer started and waiting for its job, since loading LibTorch is most of the time
// that a recovery takes. It holds no device. For any thread.
class SpareTrainer {
 public:
  explicit SpareTrainer(fs::path program);

  // The spare if there is a sound one, and otherwise a new process. A spare dies with this object.
  TrainerProcess::Started Take();

 private:
  void Replenish(const std::stop_token& stop);

  const fs::path program_;
  std::mutex mutex_;  // Guards the next three.
  std::optional<TrainerProcess::Started> spare_;
  fs::file_time_type built_;  // Of the program that it runs.
  Clock::time_point taken_ = Clock::now();
  std::jthread thread_;
};

}  // namespace muster

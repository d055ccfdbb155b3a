#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "proto/trainer.pb.h"
#include "worker/agent/context.h"

namespace muster {

// The life of one trainer, on a thread of its own: fetches its inputs, starts it, relays for it,
// and reports its end. Only one is ever reported. Thread-safe.
class RankRunner {
 public:
  RankRunner(WorkerContext& context, const v1::Assignment& assignment);

  // For an assignment of the same job and launch: whether it means this very process.
  bool Runs(const v1::Assignment& assignment) const;
  void Direct(const v1::Placement& placement);
  v1::RankStatus Status() const;
  // Kills the trainer without waiting. The destructor does both.
  void Stop() { thread_.request_stop(); }
  bool done() const { return done_; }

 private:
  void Run(const std::stop_token& stop);
  fs::path WorkFolder() const;
  void PinInputs();
  // Returns false if stopped first.
  bool TakeSlot(const std::stop_token& stop);
  // Returns a failure if some input has no sound copy.
  std::optional<v1::Failure> FetchInputs(const std::stop_token& stop);
  // Returns once the trainer is gone; with why, unless it was stopped.
  std::optional<v1::Failure> Supervise(const std::stop_token& stop, bool checked);
  void TakeProgress(const v1::Progress& progress);
  void Log(v1::LogLine line);
  // Why the trainer ended, in the light of what it printed.
  v1::Failure Explain(const TrainerProcess& process, v1::Failure failure,
                      const std::stop_token& stop) const;
  v1::JournalEntry Stamped(v1::JournalEntry entry) const;
  void Wake() const;

  WorkerContext& context_;
  const v1::Assignment assignment_;
  const SecretFilter without_secrets_;
  const File wakeup_;
  std::vector<BlobCache::Pin> input_pins_;  // Only the runner's own thread touches the pins.
  std::vector<BlobCache::Pin> checkpoint_pins_;

  mutable std::mutex mutex_;  // Guards the three fields below.
  v1::Placement placement_;
  v1::RankStatus status_;
  int64_t outputs_ = 0;  // How often a command's program has printed something.

  std::atomic<bool> done_ = false;
  std::jthread thread_;
};

}  // namespace muster

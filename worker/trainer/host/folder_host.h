#pragma once

#include <mutex>

#include "common/cli/progress_line.h"
#include "worker/trainer/host/output_folder.h"

namespace muster {

// This process's place among those that torchrun or srun started, or alone.
struct Launcher {
  int rank = 0;
  int ranks = 1;
  int local_rank = 0;
  int local_ranks = 1;
  TcpRendezvous store;

  static Launcher FromEnvironment();
};

// The host of a trainer with no cluster. It has one generation, and keeps everything in a folder.
class FolderHost final : public Host {
 public:
  FolderHost(OutputFolder& folder, Launcher launcher, int64_t keep)
      : folder_(folder), launcher_(std::move(launcher)), keep_(keep) {}

  std::optional<v1::Placement> AwaitPlacement(int64_t generation) override;
  bool Superseded(int64_t /*generation*/) override { return false; }
  RendezvousPoint RendezvousOf(int64_t /*generation*/) override { return launcher_.store; }
  void UpdateProgress(const std::function<void(v1::Progress&)>& change) override;
  void Record(const v1::JournalEntry& entry) override;
  BlobStore CheckpointStore(int64_t step, int ranks) override {
    return folder_.CheckpointStore(step, ranks);
  }
  BlobStore ResultStore() override { return folder_.ResultStore(); }
  bool ReadyForPart() override { return true; }

 private:
  OutputFolder& folder_;
  Launcher launcher_;
  int64_t keep_;

  std::mutex mutex_;  // Guards the fields below.
  v1::Progress progress_;
  TrainingProgress training_;
  ProgressLine line_;
};

}  // namespace muster

#pragma once

#include <optional>
#include <set>
#include <string>

#include "worker/launcher/event_files.h"
#include "worker/launcher/metrics_file.h"
#include "worker/launcher/working_folder.h"
#include "worker/trainer/host/worker_host.h"

namespace muster {

// What one rank of a command tells the coordinator, in the generation that it has last acted on.
class CommandProgress {
 public:
  explicit CommandProgress(WorkerHost& host) : host_(host) {}

  const v1::Placement& placement() const { return placement_; }
  // Blocks until there is a later generation with a group.
  void AwaitGeneration();
  bool Superseded() const { return host_.Superseded(placement_.generation()); }

  // `folder` is null for a rank that shares another's, and must outlive this.
  void Begin(const fs::path& metrics_file, const WorkingFolder* folder);
  // Passes on new metrics; once the program has `ended`, all of them.
  void Poll(bool ended);
  void NoteWork();
  void SetPhase(v1::Phase phase, const std::string& detail = "");

  void WarnOnce(const std::string& text);
  void Record(v1::JournalEntry entry);

 private:
  void PollEventFiles(bool ended);
  void PassOn(std::vector<v1::StepMetrics> rows);

  WorkerHost& host_;
  v1::Placement placement_;
  const WorkingFolder* folder_ = nullptr;
  std::optional<MetricsFile> metrics_;
  EventFiles event_files_;
  StepTimer timer_;
  bool uses_metrics_file_ = false;
  Clock::time_point next_walk_;
  std::set<std::string> warned_;  // By how they start.
};

}  // namespace muster

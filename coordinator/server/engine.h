#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "common/blobs/blob_store.h"
#include "coordinator/core/cluster.h"
#include "coordinator/store/database.h"

namespace muster {

// The far end of one worker's stream. Its methods must not block.
class WorkerLink {
 public:
  virtual ~WorkerLink() = default;
  virtual void Send(const v1::Orders& orders) = 0;
  virtual void Close() = 0;
  // Its report has been acted on.
  virtual void ReadNext() = 0;
};

// Drives the core with the real clock, and does what it says: commits the rows, then sends. If a
// commit fails the process ends, because memory would be ahead of the disk. Thread-safe.
class Engine {
 public:
  Engine(Database database, const BlobStore& blobs);

  // Each throws what the core throws.
  void Apply(const core::Input& input, const core::Actor& by = {});
  // Also checks that the inputs' blobs are here.
  v1::Job Submit(const core::SubmitJob& submit, const core::Actor& by);
  // Likewise. Also returns whether the job was here already.
  std::pair<v1::Job, bool> Restore(const core::RestoreJob& restore, const core::Actor& by);
  // Also checks for a new folder's blob, and that each of the job's secrets will have a value.
  v1::Job Resume(const core::ResumeJob& resume, const core::Actor& by);

  // The link replaces the node's earlier one, and must live until Detach.
  void Attach(const v1::Hello& hello, WorkerLink& link);
  // Returns at once. The link must wait for ReadNext before it reports again, or detaches.
  void Report(const std::string& node, WorkerLink& link, v1::Report report);
  void Detach(const std::string& node, const WorkerLink& link);
  // From now on a closed stream says nothing about the worker, and no time passes.
  void BeginShutdown();

  // Runs `reader` under the lock.
  void Read(const std::function<void(const core::Cluster&, Database&)>& reader);
  // Takes the lock for a page at a time.
  void ReadSteps(int64_t job, const std::function<void(const v1::StepMetrics&)>& visit);
  std::vector<v1::Event> ReadEvents(int64_t job);
  std::vector<v1::LogLine> ReadLogs(int64_t job);

  // The jobs that have changed since the last call.
  std::set<int64_t> TakeChangedJobs();
  // Returns the job, and keeps its blobs on disk until the next call. Job 0 keeps nothing.
  v1::Job HoldBlobsOf(int64_t job);

  struct Litter {
    std::set<std::string> blobs;  // That some job has let go of.
    bool changed = false;  // A job or a node has had news that the database's copy should have.
  };
  // What has come about since the last call.
  Litter TakeLitter();
  // Removes the blob, unless a job needs it. Returns false if it was touched within `grace`.
  bool RemoveIfUnused(const std::string& sha256, std::chrono::seconds grace);
  // Takes the lock for a few pages at a time.
  void CopyDatabase(const fs::path& path, const std::stop_token& stop);

 private:
  struct Arrival {
    WorkerLink* link;
    core::WorkerReport report;
  };

  void Drive(const std::stop_token& stop);
  // These five need `mutex_`.
  void TakeReports(std::vector<Arrival>& arrivals);
  core::Effects ApplyLocked(const core::Input& input, const core::Actor& by = {});
  void CarryOut(std::span<core::Effects> batch);
  void AddSecrets(v1::Orders& orders);
  bool IsCurrent(const std::string& node, const WorkerLink& link) const;

  const BlobStore& blobs_;

  std::mutex inbox_mutex_;  // Guards `inbox_`.
  std::vector<Arrival> inbox_;
  std::condition_variable_any arrived_;

  // Guards the fields below, and orders removals of blobs against new references.
  std::mutex mutex_;
  Database database_;
  core::Cluster cluster_;
  std::map<std::string, WorkerLink*> links_;
  Litter litter_{.changed = true};
  std::set<std::string> held_;
  std::set<int64_t> changed_jobs_;
  bool shutting_down_ = false;

  std::jthread driver_;
};

}  // namespace muster

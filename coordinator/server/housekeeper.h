#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "coordinator/server/engine.h"
#include "proto/api.pb.h"

namespace muster {

// Keeps the database's copy up to date, and removes the blobs that jobs have let go of. It never
// removes a stray by itself: that is a blob that was there at the start with no job to name it, as
// a newer database's would be. Thread-safe.
class Housekeeper {
 public:
  // Make it before anything can add a blob.
  Housekeeper(Engine& engine, const BlobStore& blobs, fs::path state_folder);

  // Removes the strays.
  v1::Unclaimed Clean();
  void Describe(v1::ClusterInfo& info);

 private:
  void Run(const std::stop_token& stop);
  // Returns false if it failed.
  bool CopyDatabase(const std::stop_token& stop);
  // Forgets those that a job has named since. Returns the sizes of those that no database names.
  std::map<std::string, uint64_t> Strays();
  void RemoveAbandoned();
  // Whether a newer database that was set aside names the blob, or may. Needs `mutex_`.
  bool IsSpokenFor(const std::string& sha256, const std::vector<fs::path>& databases);
  // Returns false if the blob should be tried again later.
  bool Remove(const std::string& sha256, std::chrono::seconds grace);
  void StopIfDatabaseIsGone();

  Engine& engine_;
  const BlobStore& blobs_;
  const fs::path folder_;

  std::mutex mutex_;  // Guards the three fields below.
  std::map<fs::path, std::set<std::string>> spoken_for_;
  std::map<std::string, uint64_t> strays_;
  std::string copy_error_;

  std::jthread thread_;
};

}  // namespace muster

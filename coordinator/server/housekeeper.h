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
  // Forgets those that a job has named since, and returns the sizes of the rest.
  std::map<std::string, uint64_t> Strays();
  void RemoveAbandoned();

  Engine& engine_;
  const BlobStore& blobs_;
  const fs::path folder_;

  std::mutex mutex_;  // Guards the two fields below.
  std::map<std::string, uint64_t> strays_;
  std::string copy_error_;

  std::jthread thread_;
};

}  // namespace muster

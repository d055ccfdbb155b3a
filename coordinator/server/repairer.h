#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "coordinator/server/engine.h"
#include "coordinator/server/keyring.h"

namespace muster {

// Gets the coordinator's missing and damaged blobs back from workers and mirrors. In the background
// it hashes every job's blobs, after each start and then daily. Thread-safe.
class Repairer {
 public:
  Repairer(Engine& engine, const BlobStore& blobs, const Keyring& keyring);

  // Returns whether the blob is sound now. One that no job needs is left alone.
  bool Repair(const v1::Blob& blob);
  void Describe(v1::ClusterInfo& info);

 private:
  bool IsNeeded(const v1::Blob& blob);
  // Returns where it came from; empty if no one had it.
  std::string Fetch(const v1::Blob& blob);
  void Scrub(const std::stop_token& stop);
  void CheckOne(const v1::Blob& blob, const std::stop_token& stop);

  Engine& engine_;
  const BlobStore& blobs_;
  const Keyring& keyring_;

  std::mutex repairing_;  // All ranks find the same damage at once, and one repair serves them.
  std::atomic<int64_t> repaired_ = 0;
  std::mutex mutex_;  // Guards `lost_`.
  std::map<std::string, v1::Blob> lost_;

  std::stop_source stopping_;
  std::jthread scrubber_;
};

}  // namespace muster

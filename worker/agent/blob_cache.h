#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "proto/worker.pb.h"
#include "worker/agent/blob_transport.h"

namespace muster {

// Decides what stays on the worker's disk: what a trainer uses, the blobs that the coordinator
// asks it to hold, and the most recently used of the rest. Thread-safe.
class BlobCache {
 public:
  // A blob stays while any copy of its pin lives.
  using Pin = std::shared_ptr<const void>;
  enum class Afterwards : uint8_t { kCache, kRemove };

  BlobCache(const BlobStore& store, BlobTransport& transport, uint64_t cache_bytes);

  const BlobStore& store() const { return store_; }
  Pin Keep(const v1::Blob& blob, Afterwards afterwards);
  // Returns once the blob is here and matches its hash, waiting for the coordinator for as long as
  // it takes. Throws kDamaged if no one has a sound copy, and kUnreachable if stopped.
  void Fetch(const v1::BlobSource& source, const std::stop_token& stop,
             const std::function<void(uint64_t)>& progress) const;

  // Replaces the set of blobs to hold. Missing ones are fetched in the background.
  void Hold(const std::vector<v1::BlobSource>& shards);
  void FillHoldings(v1::Report& report) const;
  // Removes what is no longer wanted. It also runs by itself, every second.
  void Sweep();

 private:
  void FetchHoldings(const std::stop_token& stop);

  const BlobStore& store_;
  BlobTransport& transport_;
  const uint64_t cache_bytes_;

  mutable std::mutex mutex_;  // Guards the fields below, and orders removals against new pins.
  std::map<std::string, std::weak_ptr<const void>> pins_;
  std::map<std::string, v1::BlobSource> holdings_;
  std::set<std::string> unable_;
  std::set<std::string> disposable_;
  std::map<std::string, fs::file_time_type> seen_in_use_;  // At the last sweep, and when written.

  std::jthread keeper_;
};

}  // namespace muster

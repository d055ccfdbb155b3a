#pragma once

#include <functional>
#include <string>

#include "common/blobs/blob_store.h"
#include "worker/trainer/data/cache/example.h"

namespace muster {

// Tokenised data, found again by a hash of the data's bytes, the settings and the tokenizer. Shards
// are blobs, so they are checked on every load, and whoever bounds the store bounds them too. Any
// number of processes may share it; one of them does the work.
class DataCache {
 public:
  explicit DataCache(const BlobStore& store) : store_(store) {}

  const BlobStore& store() const { return store_; }
  CachedSource Get(const DataSource& source, const ReadingSettings& data, const RowUse& use,
                   const TokenizerOptions& options) const;
  // Keeps anything else that is slow to make from data. `key` is a hash of all that it depends on.
  std::string Remember(const std::string& key, const std::function<std::string()>& make) const;

 private:
  BlobStore store_;
};

// A hash of all that reading the source depends on, and of `more`.
std::string KeyOfReading(const DataSource& source, const ReadingSettings& data, const RowUse& use,
                         const Json& more);

// The store for trainers that no worker started: MUSTER_DATA_CACHE or ~/.cache/muster/data, cut
// back to its 20 GB of most recent use. `fallback` is used if that can't be made.
BlobStore UserCacheStore(const fs::path& fallback);

}  // namespace muster

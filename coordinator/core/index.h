#pragma once

#include <map>
#include <set>
#include <string>

#include "proto/cluster.pb.h"

namespace muster::core {

// Finds the few jobs that an input concerns, however many are stored.
class JobIndex {
 public:
  using Ids = std::set<int64_t>;

  // After any change to the job.
  void Update(const v1::Job& job);
  void Remove(int64_t id);

  const Ids& active() const { return active_; }
  // Those with a member or a blob's copy there.
  const Ids& On(const std::string& node) const;
  bool Uses(const std::string& sha256) const { return users_.contains(sha256); }
  // A blob that several of the owner's jobs have counts once.
  uint64_t StoredBytes(const std::string& owner) const;
  // The same, were the owner to have these too.
  uint64_t StoredBytesWith(const std::string& owner, const v1::Job& job) const;

 private:
  struct Keys {
    std::set<std::string> nodes;
    std::set<std::string> blobs;
    std::string owner;
    std::map<std::string, uint64_t> sizes;  // Of the blobs that count as stored.
  };
  struct Store {
    std::map<std::string, int> users;  // By blob.
    uint64_t bytes = 0;
  };

  Ids active_;
  std::map<int64_t, Keys> keys_;
  std::map<std::string, Ids> by_node_;
  std::map<std::string, int> users_;     // By blob.
  std::map<std::string, Store> stores_;  // By owner.
};

bool IsActive(const v1::Job& job);
// With what its members have delivered so far.
std::set<std::string> BlobsOfJob(const v1::Job& job);

}  // namespace muster::core

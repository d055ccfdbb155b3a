#include "coordinator/core/index.h"

#include "common/records/records.h"
#include "coordinator/core/replicas.h"

namespace muster::core {

void JobIndex::Update(const v1::Job& job) {
  Remove(job.id());
  if (IsActive(job)) active_.insert(job.id());
  Keys& keys = keys_[job.id()] = {
      .blobs = BlobsOfJob(job), .owner = job.owner(), .sizes = SizesOf(BlobsOf(job))};
  Store& store = stores_[keys.owner];
  for (const auto& [blob, size] : keys.sizes) store.bytes += ++store.users[blob] == 1 ? size : 0;
  for (const v1::Member& member : job.members()) keys.nodes.insert(member.node());
  for (const Holding& holding : HoldingsOf(job)) keys.nodes.insert(holding.copy.node());
  for (const std::string& node : keys.nodes) by_node_[node].insert(job.id());
  for (const std::string& blob : keys.blobs) ++users_[blob];
}

void JobIndex::Remove(int64_t id) {
  active_.erase(id);
  const auto keys = keys_.extract(id);
  if (!keys) return;
  for (const std::string& node : keys.mapped().nodes) by_node_[node].erase(id);
  for (const std::string& blob : keys.mapped().blobs) {
    if (const auto users = users_.find(blob); --users->second == 0) users_.erase(users);
  }
  Store& store = stores_.at(keys.mapped().owner);
  for (const auto& [blob, size] : keys.mapped().sizes) {
    if (--store.users.at(blob) > 0) continue;
    store.users.erase(blob);
    store.bytes -= size;
  }
}

uint64_t JobIndex::StoredBytes(const std::string& owner) const {
  return stores_.contains(owner) ? stores_.at(owner).bytes : 0;
}

uint64_t JobIndex::StoredBytesWith(const std::string& owner, const v1::Job& job) const {
  uint64_t bytes = StoredBytes(owner);
  for (const auto& [blob, size] : SizesOf(BlobsOf(job)))
    bytes += stores_.contains(owner) && stores_.at(owner).users.contains(blob) ? 0 : size;
  return bytes;
}

const JobIndex::Ids& JobIndex::On(const std::string& node) const {
  static const Ids kNone;
  const auto found = by_node_.find(node);
  return found == by_node_.end() ? kNone : found->second;
}

bool IsActive(const v1::Job& job) {
  return job.state() == v1::PENDING || job.state() == v1::RUNNING || job.state() == v1::RECOVERING;
}

std::set<std::string> BlobsOfJob(const v1::Job& job) {
  std::set<std::string> blobs;
  for (const v1::Blob& blob : BlobsOf(job)) blobs.insert(blob.sha256());
  for (const v1::Checkpoint& checkpoint : job.set_aside()) {
    for (const v1::Blob& blob : BlobsOf(checkpoint.manifest())) blobs.insert(blob.sha256());
  }
  for (const v1::Member& member : job.members()) {
    for (const v1::File& file : FilesOf(member.result())) blobs.insert(file.blob().sha256());
    for (const v1::CheckpointPart& part : member.parts()) {
      blobs.insert(part.index().sha256());
      for (const v1::Blob& blob : BlobsOf(part)) blobs.insert(blob.sha256());
    }
  }
  return blobs;
}

}  // namespace muster::core

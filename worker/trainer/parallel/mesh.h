// The groups that one rank is in. common/job/parallelism.h has the words.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/job/parallelism.h"
#include "worker/trainer/parallel/group.h"
#include "worker/trainer/parallel/partition.h"

namespace muster {

// A group's ranks are in the order of their numbers. Each lasts until the next Connect.
class Mesh {
 public:
  explicit Mesh(const MeshCoordinate& coordinate) : coordinate_(coordinate) {}

  // `options` are those of all ranks together.
  void Connect(const GroupOptions& options, const Partition& partition);
  // After a failure, and before any more work on the device. NCCL's kernels would otherwise wait on
  // the GPU for a dead peer, and hold up whatever needs the whole device, such as freeing memory.
  void Abandon();
  double seconds_waited() const;

  const MeshCoordinate& coordinate() const { return coordinate_; }
  Group& world() const { return *world_; }
  Group& replica() const { return *replica_; }
  Group& tensor() const { return *tensor_; }
  // The ranks that have this one's place in each replica.
  Group& peers() const { return *peers_; }
  // Those that divide the vocabulary among them.
  Group& vocabulary() const { return *vocabulary_; }
  // Those of this replica and tensor rank that have a copy of the embedding.
  Group& embedding() const { return *embedding_; }
  // This rank and its neighbour in the pipeline. Null at the ends.
  Group* before() const { return before_; }
  Group* after() const { return after_; }

 private:
  // Groups of one name and the same ranks are one. With Gloo a group works in order, so what
  // travels in the background has names of its own, and holds up nothing else.
  Group* Join(const GroupOptions& options, const std::string& name, const std::vector<int>& ranks);

  MeshCoordinate coordinate_;
  std::shared_ptr<Backend> backend_;  // Null for a single rank.
  std::map<std::string, Group> groups_;
  Group* world_ = nullptr;
  Group* replica_ = nullptr;
  Group* tensor_ = nullptr;
  Group* peers_ = nullptr;
  Group* vocabulary_ = nullptr;
  Group* embedding_ = nullptr;
  Group* before_ = nullptr;
  Group* after_ = nullptr;
};

}  // namespace muster

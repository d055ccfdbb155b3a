#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/cluster.h"

namespace muster::simulation {

// Stands in for the database, and checks what must hold after every commit. A violation throws
// std::logic_error.
class FakeDisk {
 public:
  void Commit(const core::Rows& rows);
  core::StoredState Load() const;
  // Whatever the core changed, it must also have written.
  void RequireEqual(const core::Cluster& cluster) const;

  std::map<int64_t, v1::Job> jobs;
  std::map<std::string, v1::Owner> owners;
  std::vector<v1::Event> events;
  std::set<std::string> lost_blobs;  // Of which no copy can be read, for now.
  bool HasLostShard(const v1::Checkpoint& checkpoint) const;

 private:
  void CheckJob(const v1::Job& job);
  void CheckCheckpoints(const v1::Job& before, const v1::Job& job) const;
  void CheckSlots() const;
  void CheckLimits(const std::set<std::string>& growing) const;

  std::map<std::string, v1::Node> nodes_;
  std::map<int64_t, int64_t> metric_rows_;
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>>
      groups_;  // Launches by job and generation.
  int64_t last_job_id_ = 0;
};

void Require(bool holds, const char* what);

}  // namespace muster::simulation

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "worker/agent/rank_runner.h"

namespace muster {

// Makes the node's processes match the latest Orders. It knows nothing of the network. Thread-safe,
// and no method waits for a process.
class Agent {
 public:
  explicit Agent(WorkerContext& context) : context_(context) {}

  void Obey(const v1::Orders& orders);
  v1::Report NextReport();
  // Asks the coordinator to move the ranks elsewhere.
  void BeginLeaving();
  bool Idle() const;
  // That of the last orders.
  int64_t Revision() const;

 private:
  using Key = std::pair<int64_t, int64_t>;  // A job and a launch.

  WorkerContext& context_;

  mutable std::mutex mutex_;  // Guards the fields below.
  // A runner stays for as long as it is ordered, even if its trainer has ended, so that repeated
  // orders can't start it again.
  std::map<Key, std::unique_ptr<RankRunner>> runners_;
  std::vector<std::unique_ptr<RankRunner>> stopping_;
  int64_t report_sequence_ = 0;
  int64_t revision_ = 0;
  bool leaving_ = false;
};

}  // namespace muster

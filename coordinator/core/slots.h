#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "coordinator/core/state.h"

namespace muster::core {

struct Slot {
  const NodeEntry* node = nullptr;
  int index = 0;
  JobEntry* owner = nullptr;  // Null if it is free.
  bool roomy = true;  // False while a rank that has left may still be counted in its memory.
};

// A build and a kind of device. A job's ranks are all of one.
using Pool = std::pair<std::string, std::string>;
Pool PoolOf(const v1::Platform& platform);

// The most slots of one pool that would suit the job on the nodes that `count`, were no other job
// running. A node that was lost a moment ago is expected back.
int64_t MostSlots(const Turn& turn, const JobEntry& job,
                  const std::function<bool(const NodeEntry&)>& count);

// Which slots a job could have now. It looks again after Forget, which any change to a job's
// members calls for.
class SlotFinder {
 public:
  explicit SlotFinder(const Turn& turn) : turn_(turn) {}
  void Forget() { surveys_.clear(); }

  // Every slot that suits the job, taken or not, in the pools where it would fit if no other ran.
  std::vector<const std::vector<Slot>*> Suitable(const JobEntry& job);
  // Best first, and all of one pool: that of the job's members if it has any.
  std::vector<Slot> FreeFor(const JobEntry& job, const std::set<const NodeEntry*>& barred = {});
  // "needs 4 slots; 3 are free, node2 is lost".
  std::string ExplainWait(const JobEntry& job);

  // Why no node that the cluster knows, well or not, could ever run the job; empty if some could.
  std::string ExplainMisfit(const JobEntry& job);

  // Equal for jobs that the same slots suit.
  static std::string WishOf(const JobEntry& job);

 private:
  struct Survey {
    std::map<Pool, std::vector<Slot>> slots;
    std::map<Pool, int64_t> known;  // Slots that would suit, on nodes in any state.
    int64_t without_labels = 0;     // Slots that don't suit, by the reason.
    int64_t without_memory = 0;
    uint64_t most_memory = 0;           // Free on one of the latter.
    std::vector<std::string> absences;  // Of the first few nodes that are ruled out.
  };

  const Survey& SurveyFor(const JobEntry& job);

  const Turn& turn_;
  std::map<std::string, Survey> surveys_;  // By wish.
};

}  // namespace muster::core

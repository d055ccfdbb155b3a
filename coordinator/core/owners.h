// Whose jobs they are: what each owner may ask for, what they have used, and whose turn it is.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/core/slots.h"

namespace muster::core {

void Handle(Turn& turn, const LimitOwner& request);

// The job, if the one who asks may steer it. Throws kNotFound or kRefused.
JobEntry& OwnJob(const Turn& turn, int64_t id);
// Each throws kRefused if the request is past a limit of its owner's. An operator may give someone
// else's job any priority.
void RequireAllowedPriority(const Turn& turn, const std::string& owner, int64_t priority);
void RequireAllowedRanks(const Turn& turn, const std::string& owner, int64_t ranks);
void RequireRoomFor(const Turn& turn, const v1::Job& job);

// Call at each tick. It also has a job pause once its resources.time_limit is up.
void CountUsage(Turn& turn);

// The active jobs, in the order in which they get slots.
std::vector<JobEntry*> QueueOf(const Turn& turn);

// How many more slots each owner may take, during one pass down the queue.
class Allowances {
 public:
  explicit Allowances(const Turn& turn) : turn_(turn) {}

  int64_t For(const JobEntry& job) const;
  // Keeps what a waiting job lacks from its owner's later ones, which could otherwise starve it.
  void Promise(const JobEntry& job);
  // The owner's share as if it were a pool, for Preempt: what they hold, and what is left of it.
  std::vector<Slot> SlotsOpenTo(const JobEntry& job) const;
  // Whether the job needs more than its owner may ever hold.
  bool RulesOut(const JobEntry& job) const;
  // Why a limit keeps the job waiting; empty if none does.
  std::string ExplainWait(const JobEntry& job) const;

 private:
  bool LacksStorage(const JobEntry& job) const;
  // Negative if the limit is overdrawn, or all of it is promised.
  int64_t SlotsLeft(const std::string& owner) const;

  const Turn& turn_;
  std::map<std::string, int64_t> promised_;
};

}  // namespace muster::core

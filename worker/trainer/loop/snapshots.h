// How a divided model outlives a rank whose part no other rank has.
//
// 1. Between steps, all ranks together take a snapshot: each copies its share of the state to host
//    memory, and trains on while a thread sends that to its keeper, a rank on another machine.
// 2. A rank has room for two snapshots. The older is written over only once every rank has said,
//    in a step's last collective, that the newer has arrived. So one is always whole.
// 3. After a failure the ranks list the shares that they have, and all go back to the latest
//    snapshot of which none is missing. Steps are pure functions, so they then repeat exactly.
// 4. Shares cover the state once whatever the layout, so another number of ranks can take them up.
#pragma once

#include <array>
#include <future>

#include "common/base/units.h"
#include "common/base/waiting.h"
#include "worker/trainer/loop/rank.h"
#include "worker/trainer/loop/state_shares.h"

namespace muster {

// One rank's. All but the first two methods need a connected place, and all ranks call them alike.
class Snapshots {
 public:
  // Both must outlive it.
  Snapshots(Rank& rank, Host& host) : rank_(rank), host_(host) {}
  Snapshots(const Snapshots&) = delete;
  Snapshots& operator=(const Snapshots&) = delete;
  ~Snapshots() { StopCopying(); }

  // Comes first in a generation, before the rank takes another place. `world` is of all its ranks.
  void Begin(const v1::Placement& placement, GroupOptions world);
  // Takes every rank back to the latest whole snapshot. Returns false if there is none.
  bool Restore(const Pulse& pulse);
  // Once the state is whole, decides whether this generation takes snapshots. Returns a warning if
  // it should, and memory is short.
  std::string Arrange();

  // Whether this rank's last one has arrived, and long enough ago. It may throw GroupBroken.
  bool IsReady();
  // Every rank must have been ready. Returns how long it held training up.
  Seconds Take();
  // The same at any time between steps, unless this step has one already.
  void TakeNow();
  void AwaitCopy();

 private:
  struct Slot {
    v1::SnapshotShares held;         // It lists only the shares that are complete.
    std::vector<at::Tensor> shares;  // In that order. They are parts of the next two,
    at::Tensor own, kept;            // whose memory is used again.
    Progress progress;
  };

  // This rank's, and then those that it keeps for others.
  std::vector<int> SharesToHold() const;
  // For each of `ranks`.
  std::vector<ShareLayout> LayoutsOf(std::span<const StateBuffer> state, int ranks) const;
  // Of each rank.
  std::vector<v1::Progress> ListAll() const;
  std::string WhyTheyDoNotFit() const;
  Group& Link();
  // `sizes` are those of SharesToHold. Returns how long the sending took.
  Seconds Copy(Slot& slot, const std::vector<int64_t>& sizes);
  void StopCopying();
  void Report() const;

  Rank& rank_;
  Host& host_;
  v1::Placement placement_;
  std::function<void(bool)> waiting_;
  GroupOptions options_;
  bool active_ = false;
  size_t next_ = 0;  // The slot to write over.
  // While `copy_` is under way, the members from here on are its thread's.
  std::array<Slot, 2> slots_;
  std::optional<Group> link_;  // Gloo's, so that a snapshot never queues on a GPU.
  Clock::time_point due_;
  Seconds last_cost_ = Seconds::max();
  std::atomic<bool> stopping_ = false;
  std::future<void> copy_;
};

}  // namespace muster

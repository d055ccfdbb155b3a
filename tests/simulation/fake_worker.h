// A worker and its trainers, reduced to what the coordinator can see of them.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/job/layout_keys.h"
#include "proto/worker.pb.h"

namespace muster::simulation {

struct FakeTrainer {
  v1::Assignment assignment;  // As first ordered, but with the latest placement.
  v1::Progress progress;
  int64_t step = 0;
  std::optional<MeshCoordinate> coordinate;  // Whose part it has built.
  // As in the real trainer, but that a share takes one tick to reach its keeper.
  std::array<v1::SnapshotShares, 2> snapshots;
  size_t next_slot = 0;
  bool copying = false;
  bool takes_snapshots = false;  // In this generation.
  int ticks_to_load = 3;
  bool ended = false;
  bool hung = false;                // Alive, but its training thread does nothing.
  bool hung_in_collective = false;  // Then it looks like those that wait for it.

  const v1::Placement& placement() const { return assignment.placement(); }
};

class FakeWorker {
 public:
  FakeWorker(const std::string& name, int slots, int incarnation);

  void Obey(const v1::Orders& orders);
  v1::Report NextReport();
  // Loads, and follows new placements. The world moves whole groups.
  // A trainer can't load a checkpoint that has a `lost` shard.
  void Tick(const std::set<std::string>& lost);
  void Record(const FakeTrainer& trainer, v1::JournalEntry entry);
  void End(FakeTrainer& trainer, v1::Failure::Kind kind);

  v1::Hello hello;
  std::map<std::pair<int64_t, int64_t>, FakeTrainer> trainers;
  int64_t last_orders = 0;  // Of the current stream.
  bool leaving = false;
  // Faults that last. With `defect`, each trainer fails in that way after `steps_before_defect`.
  std::optional<v1::Failure::Kind> defect;
  int64_t steps_before_defect = 0;
  bool misreads_data = false;
  bool disk_is_full = false;
  bool lacks_room_for_snapshots = false;

 private:
  std::deque<v1::JournalEntry> journal_;
  std::vector<std::string> held_;
  int64_t journal_sequence_ = 0;
  int64_t report_sequence_ = 0;
};

}  // namespace muster::simulation

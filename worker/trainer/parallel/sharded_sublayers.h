// Layers whose state is divided among replicas by rows, as in ZeRO (Rajbhandari et al., 2020).
#pragma once

#include <optional>
#include <vector>

#include "worker/trainer/parallel/mesh.h"

namespace muster {

// Brings in the others' rows of a sublayer's weights, a sublayer ahead, and sends each owner its
// rows of the gradients. With only the optimiser sharded the weights stay until they are next
// updated; with all sharded they are lent for the one sublayer. Its arguments must outlive it.
class ShardedSublayers {
 public:
  ShardedSublayers(const Mesh& mesh, const Partition& partition, Parameters& parameters);

  // As Route's.
  void Open(Direction direction, int64_t sublayer, int64_t next);
  void Close() { parameters_.loans().clear(); }
  // The owners have updated their rows.
  void NoteUpdate();
  // Drops all that a failure left under way.
  void Reset();

  // Of the open sublayer, as `type`. Waits for the sublayer before.
  void StartSum(int64_t sublayer, at::ScalarType type);
  // Then each owner's gradients have had all replicas' added.
  void FinishSums();

 private:
  using Transfers = std::vector<std::pair<const ParameterInfo*, Group::Transfer>>;

  bool Lends() const { return mesh_.coordinate().shard() == Sharding::kAll; }
  Group::Counts RowsOf(const ParameterInfo& info) const;
  Transfers StartGather(int64_t sublayer);

  const Mesh& mesh_;
  const Partition& partition_;
  Parameters& parameters_;
  std::vector<std::vector<const ParameterInfo*>> by_sublayer_;
  std::vector<bool> current_;  // By sublayer: the buffer has every row as it now is.
  std::optional<Transfers> ahead_;
  Transfers sums_;
};

}  // namespace muster

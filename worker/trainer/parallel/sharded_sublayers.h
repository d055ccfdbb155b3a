// Layers whose state is divided among replicas by rows, as in ZeRO (Rajbhandari et al., 2020).
#pragma once

#include <optional>
#include <vector>

#include "worker/trainer/parallel/gradient_wire.h"
#include "worker/trainer/parallel/mesh.h"

namespace muster {

// Brings in the others' rows of a sublayer's weights, a sublayer ahead, and sends each owner its
// rows of the gradients. Each takes one collective. With only the optimiser sharded the weights
// stay until they are next updated; with all sharded they are lent for the one sublayer. Its
// arguments must outlive it.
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

  // Of the open sublayer. Waits for the sublayer before.
  void StartSum(int64_t sublayer, GradientWire& wire);
  // Then each owner's gradients have had all replicas' added.
  void FinishSums(GradientWire& wire);

 private:
  using Infos = std::vector<const ParameterInfo*>;

  bool Lends() const { return mesh_.coordinate().shard() == Sharding::kAll; }
  bool Trains(const ParameterInfo& info) const {
    return !parameters_.IsFixed(info) && parameters_.Trains(info);
  }
  // For each replica, how many elements it owns of each of these.
  std::vector<Group::Counts> SizesOf(const Infos& infos) const;
  // Nothing, if the buffer has its weights already.
  std::optional<Group::Transfer> StartGather(int64_t sublayer);

  const Mesh& mesh_;
  const Partition& partition_;
  Parameters& parameters_;
  std::vector<Infos> by_sublayer_;
  std::vector<bool> current_;             // By sublayer: the buffer has every row as it now is.
  std::optional<Group::Transfer> ahead_;  // The next sublayer's weights.
  Infos summed_;
  GradientWire::Sum sum_;  // Of those.
};

}  // namespace muster

#pragma once

#include <memory>
#include <optional>

#include "worker/trainer/parallel/mesh.h"
#include "worker/trainer/parallel/parcel_vocabulary.h"
#include "worker/trainer/parallel/pipeline.h"
#include "worker/trainer/parallel/sharded_sublayers.h"

namespace muster {

// One rank's part in a layout. A model is built with its operations, and then given to Divide.
// With the default coordinate, that leaves the model as it would be without.
class RankPlace final : public Route, public std::enable_shared_from_this<RankPlace> {
 public:
  // `by_parcel` readies it for a ParcelSum, in place of a GradientSum.
  explicit RankPlace(const MeshCoordinate& coordinate = {}, bool by_parcel = false)
      : mesh_(coordinate), by_parcel_(by_parcel), links_(mesh_) {}

  std::unique_ptr<Operations> MakeOperations(Precision precision);
  // Before the parameters are allocated. The model then keeps this alive. `cuts` is as in
  // Partition, and may be empty for a single stage.
  void Divide(Model& model, std::vector<int64_t> cuts = {});

  // Begins a generation, at a coordinate that holds the same as the last.
  void Connect(const GroupOptions& options);
  // After a failure, and before any more work on the device.
  void Abandon();
  // To be called after each step of the optimiser.
  void NoteUpdate();

  const MeshCoordinate& coordinate() const { return mesh_.coordinate(); }
  const Mesh& mesh() const { return mesh_; }
  Group& world() const { return mesh_.world(); }
  const Partition& partition() const { return partition_; }
  // Null unless the layers' state is sharded.
  ShardedSublayers* sharded_sublayers() { return sharded_ ? &*sharded_ : nullptr; }
  bool by_parcel() const { return by_parcel_; }
  VocabularyPass& vocabulary_pass() { return vocabulary_pass_; }
  Box ShareOf(const ParameterInfo& info, int rank) const {
    return partition_.Share(info, {coordinate().layout, rank, coordinate().ranks});
  }

  Extent Sublayers() const override { return partition_.SublayersOf(coordinate()); }
  int64_t Passes(int64_t own) override;
  void Receive(Direction direction, Flow& flow) override { links_.Receive(direction, flow); }
  void Open(Direction direction, int64_t sublayer, int64_t next) override;
  void Send(Direction direction, const Flow& flow) override;
  void CrossNextSend() override { links_.CrossNextSend(); }
  at::Tensor FromHead(const at::Tensor& on_host) override;

 private:
  void Reset();

  Mesh mesh_;
  bool by_parcel_;
  VocabularyPass vocabulary_pass_;
  Partition partition_;
  PipelineLinks links_;
  std::optional<ShardedSublayers> sharded_;
};

}  // namespace muster

#pragma once

#include <functional>
#include <span>

#include "worker/trainer/layers/model.h"
#include "worker/trainer/parallel/mesh.h"

namespace muster {

// Carries flows between a stage and its neighbours.
//
// Where a flow goes forwards just as a gradient comes back, the two cross in one exchange. On GPUs
// a send waits for its receiver, so neighbours that both sent first would wait for ever.
class PipelineLinks {
 public:
  explicit PipelineLinks(const Mesh& mesh) : mesh_(mesh) {}

  // As Route's.
  void Receive(Direction direction, Flow& flow);
  void Send(Direction direction, const Flow& flow);
  void CrossNextSend() { crossing_ = true; }
  // Drops all that a failure left under way.
  void Reset();

 private:
  const Mesh& mesh_;
  bool crossing_ = false;
  Flow held_;  // What the next Receive is to send.
};

// Adds the batches' gradients, and returns their loss. A stage goes ahead by a forward pass for
// each that follows it, and then takes one forward and one backward in turn, so it never keeps more
// batches than that. `on_gradients` is as in Training, and is also told if the batch is the last.
at::Tensor RunBatches(const Model& model, const MeshCoordinate& coordinate,
                      std::span<const Batch> batches, Model::Training training,
                      const std::function<void(int64_t, bool)>& on_gradients);

}  // namespace muster

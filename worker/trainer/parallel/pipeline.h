#pragma once

#include <deque>
#include <functional>
#include <span>

#include "worker/trainer/model/model.h"
#include "worker/trainer/parallel/mesh.h"

namespace muster {

// Carries flows between a segment and its neighbours. A message is a broadcast in a group of two,
// which, unlike Gloo's send, can be waited for in a way that can be interrupted.
class PipelineLinks {
 public:
  explicit PipelineLinks(const Mesh& mesh) : mesh_(mesh) {}

  // As Route's. Sending waits only if the neighbour is a whole pipeline behind.
  void Receive(Direction direction, Flow& flow) const;
  void Send(Direction direction, const Flow& flow);
  // Drops all that a failure left under way.
  void Reset() { unconfirmed_ = {}; }

 private:
  const Mesh& mesh_;
  std::array<std::deque<Group::Transfer>, 2> unconfirmed_;  // By direction.
};

// Adds the batches' gradients, and returns their loss. A segment goes ahead by a forward pass for
// each that follows it, and then takes one forward and one backward in turn, so it never keeps more
// batches than that. `on_gradients` is as in Training, and is also told if the batch is the last.
at::Tensor RunBatches(const Model& model, const Seat& seat, std::span<const Batch> batches,
                      Model::Training training,
                      const std::function<void(int64_t, bool)>& on_gradients);

}  // namespace muster

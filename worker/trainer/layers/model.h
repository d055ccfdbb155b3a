#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "worker/trainer/layers/sublayer.h"

namespace muster {

// A list of sublayers and a head. Losses are fp64 scalars, summed over target tokens, and are zero
// where the head isn't.
struct Model {
  struct Training {
    double scale = 1;        // Of the loss whose gradient is added.
    bool recompute = false;  // Keeps only each sublayer's input, and repeats its forward pass.
    // Told each sublayer whose gradients are complete for this batch, from the last. An untied
    // head's come first, as those of the sublayer after the last. The embedding's are complete at
    // the end.
    std::function<void(int64_t)> on_gradients = [](int64_t) {};
    double label_smoothing = 0;  // It changes the gradient, and not the loss that is returned.
    SparseTally* sparse_head = nullptr;  // As in HeadObjective.
  };

  // A batch between its two passes.
  struct Pass {
    Flow flow;
    std::vector<Flow> inputs;
    std::vector<std::any> saved;
  };

  // The parameters are declared, and not yet allocated.
  Model(const TransformerSpec& spec, const Operations& operations);

  Parameters parameters;
  Vocabulary vocabulary;
  std::vector<std::unique_ptr<Sublayer>> sublayers;
  int64_t encoder_sublayers = 0;         // The others are the decoder's.
  std::optional<int32_t> decoder_start;  // Absent if there is no encoder.
  std::set<int64_t> windows;             // Those of the decoder's layers.
  bool tied = false;                     // The head's matrix is the embedding.
  std::shared_ptr<Route> route = std::make_shared<Route>();

  Extent AllSublayers() const { return {0, std::ssize(sublayers)}; }
  bool HasHead() const { return route->Sublayers().end >= std::ssize(sublayers); }
  // Has `run` take the flow through those of these sublayers that are here.
  void Walk(Direction direction, Extent range, Flow& flow,
            const std::function<void(int64_t)>& run) const;

  // With no examples it is an idle rank's placeholder, which has no labels and so changes nothing.
  Batch Pack(std::span<const TokenizedExample> examples, const StepDropout& dropout = {}) const;
  // Each target token's, in fp32.
  at::Tensor Losses(const Batch& batch) const;
  at::Tensor Loss(const Batch& batch) const { return Losses(batch).sum(at::kDouble); }
  at::Tensor Logits(const Batch& batch) const;

  Pass Forward(const Batch& batch, const Training& training) const;
  // Adds to the parameters' gradients, and returns the loss.
  at::Tensor Backward(const Batch& batch, Pass pass, const Training& training) const;
  at::Tensor LossAndGradients(const Batch& batch, const Training& training) const {
    return Backward(batch, Forward(batch, training), training);
  }
};

}  // namespace muster

#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/trainer/kernels/adafactor.h"
#include "worker/trainer/kernels/adamw.h"
#include "worker/trainer/layers/parameters.h"

namespace muster {

// A flat buffer that training can't go on without.
struct StateBuffer {
  std::string name;  // Stored in checkpoints.
  at::Tensor flat;
  std::vector<ParameterInfo> layout;
  bool everywhere = false;  // Every rank has all of it, whatever its part of the model.

  // What a rank saves of a tensor in it, given that rank's share of the parameter.
  Box ShareOf(const ParameterInfo& info, const Box& of_parameter, int rank, int ranks) const {
    return everywhere ? Box{info.held.rows.Part(rank, ranks), info.held.columns} : of_parameter;
  }
};

struct Update {
  int64_t step = 1;  // From 1.
  std::function<double(ParameterGroup)> learning_rate;
  double weight_decay = 0;
  double gradient_scale = 1;
  at::Tensor used_rows;          // Of what is held of sparse parameters; no others have a gradient.
  int64_t vocabulary_steps = 0;  // The first steps, which all but the vocabulary sit out.

  // As this parameter counts them.
  int64_t StepOf(const ParameterInfo& info) const {
    return info.IsOfVocabulary() ? step : step - vocabulary_steps;
  }
};

// How ranks that hold different parts of the gradients add up their figures.
struct Pooling {
  // This rank's. The ranks' shares cover a parameter once.
  std::function<Box(const ParameterInfo&)> share;
  std::function<void(const at::Tensor&)> sum;  // In place, in host memory.
};

// It updates what is owned. Its parameters must be allocated, and must outlive it.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  // Comes before each Step, does all that needs other ranks, and changes no state. There is no
  // pooling if this rank has every gradient whole.
  virtual void Prepare(const Update& /*update*/, const std::optional<Pooling>& /*pooling*/) {}
  // Leaves the gradients at zero.
  virtual void Step(const Update& update) = 0;
  // Its own buffers, without the weights.
  virtual std::vector<StateBuffer> State() const = 0;
  // To be called after anything else has written to those.
  virtual void StateWasReplaced() {}
  // In bfloat16, two for each group: the last step's updates, and those that rounding lost. Waits
  // for the device.
  virtual std::vector<double> CountUpdates() const { return {}; }
};

// PyTorch's, with its state in the weights' type. Of `settings` it takes those that Update lacks.
std::unique_ptr<Optimizer> MakeAdamW(const Parameters& parameters, const AdamWStep& settings,
                                     bool state_on_host = false);
// As Transformers' Trainer sets it up: a given learning rate, no scaling by the size of the
// weights, and no momentum. The weights must be fp32.
std::unique_ptr<Optimizer> MakeAdafactor(const Parameters& parameters);

// What to multiply gradients by, as in PyTorch's clip_grad_norm_. A limit of 0 is none.
inline double ClippingFactor(double norm, double limit) {
  return limit == 0 ? 1 : std::min(1.0, limit / (norm + 1e-6));
}

}  // namespace muster

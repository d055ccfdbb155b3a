// What a pass through a model's sublayers meets on its way. These defaults are for a rank that
// holds the whole model; `parallel` has the one for a rank that doesn't.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "worker/trainer/layers/box.h"

namespace muster {

// What passes from one sublayer to the next: values forwards, and their gradients backwards.
struct Flow {
  at::Tensor hidden_td;
  at::Tensor memory_td;  // The encoder's output.
  at::Tensor bias_ho;  // The current stack's position bias. Its gradient has one for each sequence.
  at::Tensor rotation;  // The cosines and then the sines, for each kind of rotary positions.
};

enum class Direction : uint8_t { kForward, kBackward };

class Route {
 public:
  virtual ~Route() = default;

  // The sublayers that are run here. The head is with the last of all.
  virtual Extent Sublayers() const { return {0, INT64_MAX}; }
  // How many passes to make, where `own` are needed here. The others are on placeholders.
  virtual int64_t Passes(int64_t own) { return own; }

  // Before those sublayers: puts in what has come from others.
  virtual void Receive(Direction /*direction*/, Flow& /*flow*/) {}
  // Before each. `next` is the one after it, or -1.
  virtual void Open(Direction /*direction*/, int64_t /*sublayer*/, int64_t /*next*/) {}
  // After them all.
  virtual void Send(Direction /*direction*/, const Flow& /*flow*/) {}
  // Before a pass that a pass the other way will follow at once: the first one's Send may be left
  // to the second one's Receive.
  virtual void CrossNextSend() {}

  // Returns the value that this has where the head is. Elsewhere only its shape and type count.
  virtual at::Tensor FromHead(const at::Tensor& on_host) { return on_host; }
};

}  // namespace muster

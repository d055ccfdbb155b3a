#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace muster {

// A way to give each rank the whole step's gradients of what it owns. It lives for one try at a
// step.
class StepSum {
 public:
  virtual ~StepSum() = default;
  // As RunBatches' on_gradients.
  virtual void Advance(int64_t sublayer, bool last_batch) = 0;
  // Sends whatever is left, and waits for all.
  virtual void Finish() = 0;
  // Afterwards: this rank's share of the sum of squares. The ranks' shares add up to the whole.
  virtual double ShareOfSquaredNorm() const = 0;
  // As Update's.
  virtual const at::Tensor& used_rows() const = 0;
};

}  // namespace muster

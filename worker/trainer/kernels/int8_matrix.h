#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace muster {

// A CPU's matrix of weights in 8 bits, laid out for its products. Hidden states have a few very
// large features, which would leave no precision to the rest. So each short run of a row is first
// rotated, in the weights and in the input alike, and gets its own scale.
class Int8Matrix {
 public:
  // The shape is [outputs, inputs].
  explicit Int8Matrix(const at::Tensor& matrix);

  // out = x × the matrix's transpose. Both are contiguous and fp32. x is rounded likewise.
  void MultiplyInto(const at::Tensor& out, const at::Tensor& x) const;

 private:
  at::Tensor strips_, scales_;
};

}  // namespace muster

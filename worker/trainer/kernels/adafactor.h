// Adafactor's passes over a gradient, which is a contiguous fp32 matrix of r rows and c columns.
// Everything else is in host memory.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

namespace muster {

// An element's update is its gradient times its row's factor and its column's. A row whose factor
// is 0 has no gradient.
struct UpdateFactors {
  std::span<const double> rows;
  std::span<const float> columns;
};

class AdafactorKernels {
 public:
  virtual ~AdafactorKernels() = default;
  // Sets each row's sum of squares, and each column's.
  virtual void SumSquares(const at::Tensor& gradient_rc, std::span<double> rows,
                          std::span<double> columns) const = 0;
  virtual double SquaredUpdate(const at::Tensor& gradient_rc, UpdateFactors factors) const = 0;
  // weight = weight × decay - update × rate. Also zeroes the gradient.
  virtual void Apply(const at::Tensor& weight_rc, const at::Tensor& gradient_rc,
                     UpdateFactors factors, double rate, double decay) const = 0;
};

// Every CPU gives the same bits, with any number of threads.
const AdafactorKernels& HostAdafactor();
// The same from tensor operations alone, for any device.
const AdafactorKernels& PortableAdafactor();

}  // namespace muster

// Adafactor's passes over a gradient, which is a contiguous fp32 matrix of r rows and c columns.
// Everything else is in host memory. Every device gives the same bits.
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

// Sets each row's sum of squares, and each column's.
void SumSquares(const at::Tensor& gradient_rc, std::span<double> rows, std::span<double> columns);
double SquaredUpdate(const at::Tensor& gradient_rc, UpdateFactors factors);
// weight = weight × decay - update × rate. Also zeroes the gradient.
void AdafactorUpdate(const at::Tensor& weight_rc, const at::Tensor& gradient_rc,
                     UpdateFactors factors, double rate, double decay);

}  // namespace muster

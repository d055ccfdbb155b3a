// On a CPU none of these depends on the number of threads, or on the instruction set.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace muster {

// Of a contiguous tensor in fp32, along one axis and in its order.
at::Tensor SumInOrder(const at::Tensor& x, int64_t axis);
// In fp32. On a GPU the order depends on the shape.
at::Tensor SumOfRows(const at::Tensor& x);

// The rest take contiguous tensors, of fp32 or bfloat16.
std::vector<double> SquaresOfEach(const std::vector<at::Tensor>& parts);
double SumOfSquares(const std::vector<at::Tensor>& parts);

// A quick checksum that any one changed element changes, the same on every device. It is no defence
// against an adversary.
uint64_t Fingerprint(const at::Tensor& x);

}  // namespace muster

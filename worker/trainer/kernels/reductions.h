// Both take contiguous tensors, of fp32 or bfloat16. On a CPU neither depends on the number of
// threads.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace muster {

double SumOfSquares(const std::vector<at::Tensor>& parts);

// A quick checksum that any one changed element changes, the same on every device. It is no defence
// against an adversary.
uint64_t Fingerprint(const at::Tensor& x);

}  // namespace muster

// Gradients as they travel in 8 bits: blocks of kInt8Block numbers, each with a scale of its own.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace muster {

// Gives a row of bytes for each block of `x`, which is contiguous, and fills the last up with zeros
// to make `blocks`. Rounding is stochastic, by `key`, so it has no bias.
at::Tensor ToInt8Blocks(const at::Tensor& x, int64_t blocks, uint64_t key);
// `rows` is [parts, blocks, bytes]. Adds the parts up in order, in fp32, and gives the first
// `size`.
at::Tensor SumOfInt8Blocks(const at::Tensor& rows, int64_t size);

}  // namespace muster

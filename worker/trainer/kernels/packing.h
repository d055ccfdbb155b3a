#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace muster {

// Where sequences lie when they are laid end to end, with no padding. None is empty.
struct Packing {
  Packing() = default;
  // Sequence i has rows offsets[i] to offsets[i + 1].
  Packing(std::vector<int64_t> offsets, at::Device device);

  int64_t sequences() const { return std::ssize(offsets) - 1; }
  int64_t tokens() const { return offsets.back(); }
  int64_t Length(int64_t sequence) const { return offsets[sequence + 1] - offsets[sequence]; }

  std::vector<int64_t> offsets;
  int64_t longest = 0;
  at::Tensor device_offsets;
  at::Tensor int32_offsets;  // The same, as FlashAttention takes them.
  at::Tensor sequence_t;
};

}  // namespace muster

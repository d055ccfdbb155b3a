// CUDA twins of the kernels for gradients in 8 bits. A warp takes a block.
#pragma once

#include "worker/trainer/kernels/cuda/threads.h"

namespace muster::gpu {

struct BlockToInt8 {
  Int8Args args;
  uint64_t key;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t block, int lane) const {
    const float* x = args.x + block * kInt8Block;
    const int64_t count = args.CountIn(block);
    float most = 0;
    for (int i = lane; i < count; i += kWarp) most = fmaxf(most, Int8Block::Magnitude(x[i]));
    const float scale = Int8Block::ScaleFor(WarpMax(thread, most));
    if (lane == 0) args.int8[block].scale = scale;
    const uint64_t block_key = HashWords({key, static_cast<uint64_t>(block)});
    for (int i = lane; i < kInt8Block; i += kWarp)
      args.int8[block].values[i] =
          Int8Block::Round(i < count ? x[i] : 0, scale, HashIndex(block_key, i));
  }
};

struct BlockSum {
  Int8Args args;
  int64_t parts;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t block, int lane) const {
    for (int i = lane; i < args.CountIn(block); i += kWarp) {
      float sum = 0;
      for (int64_t part = 0; part < parts; ++part)
        sum += args.int8[part * args.blocks + block].At(i);
      args.x[block * kInt8Block + i] = sum;
    }
  }
};

}  // namespace muster::gpu

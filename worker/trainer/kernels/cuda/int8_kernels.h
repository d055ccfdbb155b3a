// CUDA twins of the kernels for gradients in 8 bits, where a warp takes a block, and for weights
// in 4.
#pragma once

#include "worker/trainer/kernels/cuda/quads.h"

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

struct Nf4Piece {
  Nf4Args args;

  MUSTER_DEVICE void operator()(int64_t row, Columns columns) const {
    columns.ForEach([&](int column, int count) {
      const int64_t at = row * args.blocks() * kNf4Block + column;
      const int codes = *reinterpret_cast<const uint16_t*>(args.codes + at / 2);
      const float scale = args.scales[at / kNf4Block];
      Quad x;
      for (int i = 0; i < 4; ++i) x.x[i] = Nf4Args::Level(codes >> 4 * i & 15) * scale;
      StoreQuad(args.out, row * args.width + column, x, count);
    });
  }
};

}  // namespace muster::gpu

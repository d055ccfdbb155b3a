// What the CUDA kernels ask of a thread. They are plain C++ over a Thread type, so that tests can
// run the same code on a CPU. None uses tensor cores or atomics, and sums have a fixed order. The
// compiler fuses no product with a sum; a kernel that wants that calls fmaf.
//
//   thread.block, thread.index    its block, and its place among that block's kBlockThreads
//   thread.shared                 the block's kSharedFloats<Kernel>
//   thread.Sync()                 waits for the whole block
//   thread.Exchange(x, distance)  the x of the lane of its warp whose number differs by those bits
#pragma once

#include <cmath>

#include "worker/trainer/kernels/backend.h"

#ifdef __CUDACC__
#define MUSTER_DEVICE __device__ __forceinline__
#else
#define MUSTER_DEVICE inline
#endif

namespace muster::gpu {

inline constexpr int kWarp = 32;
inline constexpr int kBlockThreads = 256;
inline constexpr int kBlockWarps = kBlockThreads / kWarp;

// Each thread has room for a double, unless its kernel asks for more in a kShared.
template <typename Kernel>
inline constexpr int kSharedFloats = 2 * kBlockThreads;
template <typename Kernel>
  requires(Kernel::kShared > 0)
inline constexpr int kSharedFloats<Kernel> = Kernel::kShared;

constexpr int64_t BlocksFor(int64_t items, int64_t in_each) {
  return (items + in_each - 1) / in_each;
}

// These two combine x over each run of `lanes` in a warp, which must be a power of two.
template <typename Thread>
MUSTER_DEVICE float WarpSum(const Thread& thread, float x, int lanes = kWarp) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) x += thread.Exchange(x, distance);
  return x;
}

template <typename Thread>
MUSTER_DEVICE float WarpMax(const Thread& thread, float x, int lanes = kWarp) {
  for (int distance = lanes / 2; distance > 0; distance /= 2)
    x = fmaxf(x, thread.Exchange(x, distance));
  return x;
}

// Gives each lane the x of one warp of the block, or `filler` if there are too few warps.
template <typename Thread>
MUSTER_DEVICE float OfEachWarp(const Thread& thread, float x, float filler) {
  thread.Sync();
  if (thread.index % kWarp == 0) thread.shared[thread.index / kWarp] = x;
  thread.Sync();
  return thread.index % kWarp < kBlockWarps ? thread.shared[thread.index % kWarp] : filler;
}

// Runs row(thread, number, lane) with a warp for each of `rows`.
template <typename Row>
struct WarpPerRow {
  int64_t rows;
  Row row;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t number = thread.block * kBlockWarps + thread.index / kWarp;
    if (number < rows) row(thread, number, thread.index % kWarp);
  }
};

}  // namespace muster::gpu

// Sums whose bits depend on nothing but their terms.
#pragma once

#include <cstring>

#include "worker/trainer/kernels/cuda/threads.h"

namespace muster::gpu {

// A thread for each of the sums.
struct SumOfParts {
  PartsArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t place = thread.block * kBlockThreads + thread.index;
    if (place >= args.outer * args.inner) return;
    const float* x = args.x + place / args.inner * args.parts * args.inner + place % args.inner;
    float sum = 0;
    for (int64_t part = 0; part < args.parts; ++part) sum += x[part * args.inner];
    args.out[place] = sum;
  }
};

// At most kPeakSlots blocks take turns at the elements, and each keeps a peak of its own.
struct AddToIntegers {
  IntegerArgs to;
  const float* x;
  int64_t size;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    float most = 0;
    for (int64_t i = thread.block * kBlockThreads + thread.index; i < size;
         i += kPeakSlots * kBlockThreads) {
      const float term = x[i] * to.scale;
      most = fmaxf(most, Int8Block::Magnitude(x[i]));
      // The peak tells of a term that is too large, and its sum is then thrown away.
      if (fabsf(term) < 0x1p31F)
        to.sums[i] += static_cast<uint32_t>(static_cast<int32_t>(rintf(term)));
    }
    most = WarpMax(thread, OfEachWarp(thread, WarpMax(thread, most), 0));
    int32_t bits = 0;
    memcpy(&bits, &most, sizeof bits);
    if (thread.index == 0 && bits > to.peaks[thread.block]) to.peaks[thread.block] = bits;
  }
};

}  // namespace muster::gpu

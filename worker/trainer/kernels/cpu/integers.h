// Sums of integers, as IntegerArgs describes them.
#pragma once

#include "worker/trainer/kernels/cpu/lanes.h"

namespace muster::MUSTER_ISA {

// Magnitudes compare as their bits do, and one that isn't a number is then the largest.
using Peaks = int32_t __attribute__((vector_size(kLanes * 4)));

// `sums` are the bits of integers, and so is the result.
[[gnu::always_inline]] inline Floats PlusAsIntegers(Floats sums, Floats x, float scale,
                                                    Peaks& peaks) {
  const Peaks magnitudes = __builtin_bit_cast(Peaks, x) & INT32_MAX;
  peaks = magnitudes > peaks ? magnitudes : peaks;
#if MUSTER_LANES == 16
  const auto terms = _mm512_maskz_cvtps_epi32(0xffff, x * scale);
#elif MUSTER_LANES == 8
  const auto terms = _mm256_cvtps_epi32(x * scale);
#else
  const auto terms = _mm_cvtps_epi32(x * scale);
#endif
  return __builtin_bit_cast(Floats,
                            __builtin_bit_cast(Words, sums) + __builtin_bit_cast(Words, terms));
}

inline void AddToIntegers(float* sums, const float* x, int64_t size, float scale, Peaks& peaks) {
  ForVectors(size, [&](int64_t i, int64_t count) {
    Store(sums + i, PlusAsIntegers(Load(sums + i, count), Load(x + i, count), scale, peaks), count);
  });
}

// Any thread may raise the first of `slots`.
inline void RaisePeak(int32_t* slots, Peaks peaks) {
  int32_t most = 0;
  for (int lane = 0; lane < kLanes; ++lane) most = std::max<int32_t>(most, peaks[lane]);
  const std::atomic_ref peak(*slots);
  for (int32_t seen = peak; seen < most && !peak.compare_exchange_weak(seen, most);) continue;
}

}  // namespace muster::MUSTER_ISA

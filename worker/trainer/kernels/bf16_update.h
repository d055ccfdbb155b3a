// One element's step of AdamW in bfloat16, for the CPU and CUDA alike. The arithmetic is in fp32.
#pragma once

#include <cmath>
#include <cstring>

#include "worker/trainer/kernels/backend.h"

#ifdef __CUDACC__
#define MUSTER_ELEMENT __device__ __forceinline__
#else
#define MUSTER_ELEMENT [[gnu::always_inline]] inline
#endif

namespace muster {

MUSTER_ELEMENT float FromBf16(uint16_t half) {
  const uint32_t bits = uint32_t{half} << 16;
  float x = 0;
  std::memcpy(&x, &bits, sizeof x);
  return x;
}

// Stochastically, it rounds away from zero if the dropped bits and 16 of `noise` overflow.
MUSTER_ELEMENT uint16_t ToBf16(float x, bool stochastic = false, uint32_t noise = 0) {
  uint32_t bits = 0;
  std::memcpy(&bits, &x, sizeof bits);
  return (bits + (stochastic ? noise & 0xffff : 0x7fff + ((bits >> 16) & 1))) >> 16;
}

struct UpdateCounts {
  int32_t made = 0;
  int32_t lost = 0;  // Those that left no trace, not even in expectation.

  constexpr void Add(UpdateCounts other) {
    made += other.made;
    lost += other.lost;
  }
};

// Of a row that isn't live, only the weight and the carry are touched.
template <Rounding kRounding, bool kLive>
MUSTER_ELEMENT UpdateCounts UpdateBf16(const Bf16AdamWArgs& args, uint64_t row_key, int64_t at,
                                       int64_t column) {
  constexpr bool kRandom = kRounding != Rounding::kNearest;
  const AdamWFactors& factors = args.factors;
  const uint32_t noise = kRandom ? HashIndex(row_key, static_cast<uint32_t>(column)) : 0;
  const uint16_t stored = args.weight[at];
  const float weight = FromBf16(stored);
  float update = weight * (factors.decay - 1);
  if constexpr (kLive) {
    const float g = FromBf16(args.gradient[at]) * factors.clip;
    const float old_mean = FromBf16(args.mean[at]);
    const float m = old_mean + factors.gain1 * (g - old_mean);
    const float v = FromBf16(args.mean_square[at]) * factors.beta2 + factors.gain2 * g * g;
    update -= factors.rate * (m / (sqrtf(v) * factors.unbias2 + factors.epsilon));
    args.mean[at] = ToBf16(m, kRandom, noise);
    args.mean_square[at] = ToBf16(v, kRandom, noise >> 16);
    args.gradient[at] = 0;
  }
  bool lost = false;
  if constexpr (kRounding == Rounding::kCompensated) {
    const uint16_t carried = args.carry[at];
    const float owed = update + FromBf16(carried);
    const uint16_t rounded = ToBf16(weight + owed);
    const uint16_t left = ToBf16(owed - (FromBf16(rounded) - weight));
    args.weight[at] = rounded;
    args.carry[at] = left;
    lost = rounded == stored && left == carried;
  } else {
    const uint16_t rounded = ToBf16(weight + update, kRandom, Mix32(noise));
    args.weight[at] = rounded;
    lost = kRandom ? weight + update == weight : rounded == stored;
  }
  const int32_t made = update != 0 ? 1 : 0;
  return {made, lost ? made : 0};
}

MUSTER_ELEMENT uint64_t RowKey(const Bf16AdamWArgs& args, int64_t row) {
  return HashWords({args.key, static_cast<uint64_t>(row)});
}

template <bool kLive, typename Elements>
MUSTER_ELEMENT UpdateCounts UpdateBf16Rounded(const Bf16AdamWArgs& args, int64_t row,
                                              const Elements& elements) {
  if (args.rounding == Rounding::kNearest)
    return elements.template Update<Rounding::kNearest, kLive>(args, row);
  if (args.rounding == Rounding::kStochastic)
    return elements.template Update<Rounding::kStochastic, kLive>(args, row);
  return elements.template Update<Rounding::kCompensated, kLive>(args, row);
}

// `elements` has an Update that calls UpdateBf16 for those of the row that are this thread's.
template <typename Elements>
MUSTER_ELEMENT UpdateCounts UpdateBf16Row(const Bf16AdamWArgs& args, int64_t row,
                                          const Elements& elements) {
  if (args.live == nullptr || args.live[row]) return UpdateBf16Rounded<true>(args, row, elements);
  return args.factors.decay == 1 ? UpdateCounts{} : UpdateBf16Rounded<false>(args, row, elements);
}

}  // namespace muster

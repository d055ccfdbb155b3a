// Vectors of the instruction set that is being compiled, which has MUSTER_LANES floats in each.
#pragma once

#include "worker/trainer/kernels/cpu/cpu_backend.h"

namespace muster::MUSTER_ISA {

inline constexpr int64_t kLanes = MUSTER_LANES;
using Floats = float __attribute__((vector_size(kLanes * 4)));
using Words = uint32_t __attribute__((vector_size(kLanes * 4)));

inline Floats Splat(float value) { return value - Floats{}; }

// a × b + c, with one rounding where the processor can.
[[gnu::always_inline]] inline Floats Fma(Floats a, Floats b, Floats c) {
#if MUSTER_LANES == 16
  return _mm512_fmadd_ps(a, b, c);
#elif MUSTER_LANES == 8
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

// All ones in the lanes before `count`.
inline auto FirstLanes(int64_t count) {
  Words index;
  for (uint32_t lane = 0; lane < kLanes; ++lane) index[lane] = lane;
  return index < static_cast<uint32_t>(std::max<int64_t>(count, 0));
}

// Lanes from `count` on get `filler`.
inline Floats Load(const float* from, int64_t count = kLanes, float filler = 0) {
  Floats x;
  if (count >= kLanes) [[likely]] {
    std::memcpy(&x, from, sizeof x);
    return x;
  }
#if MUSTER_LANES == 16
  return _mm512_mask_loadu_ps(Splat(filler), (1U << std::max<int64_t>(count, 0)) - 1, from);
#elif MUSTER_LANES == 8
  x = _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, FirstLanes(count)));
  return FirstLanes(count) ? x : Splat(filler);
#else
  x = Splat(filler);
  for (int64_t lane = 0; lane < count; ++lane) x[lane] = from[lane];
  return x;
#endif
}

inline void Store(float* to, Floats x, int64_t count = kLanes) {
  if (count >= kLanes) [[likely]] {
    std::memcpy(to, &x, sizeof x);
    return;
  }
#if MUSTER_LANES == 16
  _mm512_mask_storeu_ps(to, (1U << count) - 1, x);
#elif MUSTER_LANES == 8
  _mm256_maskstore_ps(to, __builtin_bit_cast(__m256i, FirstLanes(count)), x);
#else
  for (int64_t lane = 0; lane < count; ++lane) to[lane] = x[lane];
#endif
}

// To the nearest. A NaN becomes the usual one, whose bits can't carry into the sign.
inline Floats RoundedToBf16(Floats x) {
  const auto bits = __builtin_bit_cast(Words, x == x ? x : Splat(NAN));
  return __builtin_bit_cast(Floats, (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));

// These two are over the bits of bfloat16.
inline Floats Load(const uint16_t* from, int64_t count = kLanes) {
#if MUSTER_LANES == 16
  const __mmask16 lanes = count >= kLanes ? 0xffff : (1U << std::max<int64_t>(count, 0)) - 1;
  const auto bits = __builtin_bit_cast(
      Words, _mm512_maskz_cvtepu16_epi32(lanes, _mm256_maskz_loadu_epi16(lanes, from)));
#else
  Halves x{};
  count >= kLanes ? std::memcpy(&x, from, sizeof x)
                  : std::memcpy(&x, from, std::max<int64_t>(count, 0) * sizeof *from);
  const auto bits = __builtin_convertvector(x, Words);
#endif
  return __builtin_bit_cast(Floats, bits << 16);
}

inline void Store(uint16_t* to, Floats x, int64_t count = kLanes) {
  const auto halves =
      __builtin_convertvector(__builtin_bit_cast(Words, RoundedToBf16(x)) >> 16, Halves);
  count >= kLanes ? std::memcpy(to, &halves, sizeof halves)
                  : std::memcpy(to, &halves, count * sizeof *to);
}

// Calls body(first, count) for each vector of `size` elements. Only the last can be short.
template <typename Body>
[[gnu::always_inline, gnu::flatten]] inline void ForVectors(int64_t size, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) body(i, kLanes);
  if (i < size) body(i, size - i);
}

// Calls body(i) for each i below `count`, on all threads if there are enough `elements` in all.
template <typename Body>
void ForEach(int64_t count, int64_t elements, const Body& body) {
  const int64_t at_once = std::max<int64_t>(1, kWorthThreads / 2 * count / (elements + 1));
#pragma omp parallel if (elements > kWorthThreads)
  {
    const FlushDenormals flush;
#pragma omp for schedule(dynamic, at_once) nowait
    for (int64_t i = 0; i < count; ++i) body(i);
  }
}

inline Floats Max(Floats a, Floats b) { return a > b ? a : b; }

template <int64_t kDistance, size_t... kLane>
Floats Rotated(Floats x, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (kLane ^ kDistance)...);
}

template <int64_t kDistance = kLanes / 2>
float SumOf(Floats x) {
  x += Rotated<kDistance>(x, std::make_index_sequence<kLanes>());
  if constexpr (kDistance > 1) return SumOf<kDistance / 2>(x);
  return x[0];
}

// A sum over the vectors of a row, in the order that 16 lanes give it. With 8 lanes, vectors go to
// the two halves in turn.
class RowSum {
 public:
  void Add(Floats x) { Replace(next_ + x); }
  void AddProduct(Floats a, Floats b) { Replace(Fma(a, b, next_)); }
  float Total() const { return SumOf(kLanes == 8 ? next_ + other_ : next_); }

 private:
  void Replace(Floats sum) {
    next_ = kLanes == 8 ? other_ : sum;
    other_ = sum;
  }

  Floats next_{};
  Floats other_{};
};

template <int64_t kDistance = kLanes / 2>
float MaxOf(Floats x) {
  x = Max(x, Rotated<kDistance>(x, std::make_index_sequence<kLanes>()));
  if constexpr (kDistance > 1) return MaxOf<kDistance / 2>(x);
  return x[0];
}

// Within 2e-7 of e^x, as 2^n e^r with a Taylor series for e^r. 0 below -87, and e^88 above 88.
inline Floats Exp(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  const Floats bounded = x > 88 ? Splat(88) : x;
  const Floats shifted = Fma(bounded, Splat(1.44269504F), Splat(kRounder));
  const Floats n = shifted - kRounder;
  const Floats r = Fma(n, Splat(2.12194440e-4F), Fma(n, Splat(-0.693359375F), bounded));
  Floats series = Splat(1.0F / 5040);
#pragma GCC unroll 7
  for (const float factor : {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = Fma(series, r, Splat(factor));
  const auto power = __builtin_bit_cast(Floats, (__builtin_bit_cast(Words, shifted) + 127) << 23);
  return x < -87 ? Floats{} : series * power;
}

// Near 0 the form with e^2x cancels, so there it is Lambert's continued fraction, to five terms.
inline Floats Tanh(Floats x) {
  const Floats square = x * x;
  const Floats near = x * ((square + 105) * square + 945) / ((15 * square + 420) * square + 945);
  return square < 1 ? near : 1 - 2 / (Exp(2 * x) + 1);
}

inline Words MixLanes(Words x) {
  x = (x ^ (x >> 16)) * kMixFirst;
  x = (x ^ (x >> 15)) * kMixSecond;
  return x ^ (x >> 15);
}

// Mask::Keeps for the columns from `first` on. The lanes that it drops become zero.
inline Floats IfKept(const Mask& mask, int64_t first, Floats x) {
  if (mask.threshold == 0) return x;
  Words index;
  for (uint32_t lane = 0; lane < kLanes; ++lane) index[lane] = lane;
  index += mask.first_index + static_cast<uint32_t>(first);
  const Words inner = MixLanes(index ^ static_cast<uint32_t>(mask.key));
  return MixLanes(inner ^ static_cast<uint32_t>(mask.key >> 32)) >= mask.threshold ? x : Floats{};
}

}  // namespace muster::MUSTER_ISA

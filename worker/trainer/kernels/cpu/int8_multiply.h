// Products of bytes. Their sums are integers, so every instruction set finds the same ones.
#pragma once

#include "worker/trainer/kernels/cpu/multiply.h"

namespace muster::MUSTER_ISA {

inline constexpr int64_t kRunVectors = kInt8Run / kLanes;

// The Walsh-Hadamard transform, unscaled.
template <int64_t kDistance = 1>
[[gnu::always_inline]] inline void Spread(Floats* x) {
  if constexpr (kDistance < kLanes) {
    Floats signs;
    for (int64_t lane = 0; lane < kLanes; ++lane) signs[lane] = (lane & kDistance) == 0 ? 1 : -1;
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRunVectors; ++i)
      x[i] = Rotated<kDistance>(x[i], std::make_index_sequence<kLanes>()) + x[i] * signs;
  } else {
    constexpr int64_t kApart = kDistance / kLanes;
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRunVectors; ++i) {
      if ((i & kApart) == 0)
        x[i + kApart] = std::exchange(x[i], x[i] + x[i + kApart]) - x[i + kApart];
    }
  }
  if constexpr (2 * kDistance < kInt8Run) Spread<2 * kDistance>(x);
}

inline void QuantizeRow(const QuantizeArgs args, int64_t row) {
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves the nearest integer in the low bits.
  for (int64_t block = 0; block < args.blocks(); ++block) {
    Floats x[kRunVectors];
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRunVectors; ++i) {
      const int64_t column = block * kInt8Run + i * kLanes;
      x[i] = Load(args.x + row * args.width + column, args.width - column);
    }
    Spread(x);
    Floats most{};
    for (const Floats each : x) most = Max(most, Max(each, -each));
    // A number that isn't finite has spread to all, and must show in the product.
    const float scale = Int8Block::ScaleFor(MaxOf(most)) + x[0][0] * 0;
    int8_t* out = args.bytes + (row * args.blocks() + block) * kInt8Run;
    Floats sum{};
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRunVectors; ++i) {
      const Floats shifted = x[i] * (1 / scale) + kRounder;
      const auto bytes = __builtin_convertvector(__builtin_bit_cast(Words, shifted), Bytes);
      std::memcpy(out + i * kLanes, &bytes, sizeof bytes);
      sum += shifted - kRounder;
    }
    args.scales[row * args.blocks() + block] = {scale, static_cast<int32_t>(SumOf(sum))};
  }
}

using Integers = int32_t __attribute__((vector_size(kLanes * 4)));

// To each lane, the products of its four signed bytes of a and its four unsigned ones of b.
struct Widening {
  static constexpr int64_t kRows = 4;

  [[gnu::always_inline]] static void AddProduct(Integers& sum, int32_t word, Integers b) {
    using Signed = int16_t __attribute__((vector_size(kLanes * 4)));
    using Unsigned = uint16_t __attribute__((vector_size(kLanes * 4)));
    const auto a = __builtin_bit_cast(Signed, word - Integers{});
    const auto halves = __builtin_bit_cast(Unsigned, b);
    sum += Pairwise(a << 8 >> 8, halves & 0xff) + Pairwise(a >> 8, halves >> 8);
  }
  [[gnu::always_inline]] static Integers Pairwise(auto a, auto b) {
#if MUSTER_LANES == 16
    return __builtin_bit_cast(Integers, _mm512_madd_epi16(__builtin_bit_cast(__m512i, a),
                                                          __builtin_bit_cast(__m512i, b)));
#elif MUSTER_LANES == 8
    return __builtin_bit_cast(Integers, _mm256_madd_epi16(__builtin_bit_cast(__m256i, a),
                                                          __builtin_bit_cast(__m256i, b)));
#else
    return __builtin_bit_cast(
        Integers, _mm_madd_epi16(__builtin_bit_cast(__m128i, a), __builtin_bit_cast(__m128i, b)));
#endif
  }
};

#if MUSTER_LANES == 16
struct Vnni {
  static constexpr int64_t kRows = 6;

  [[gnu::always_inline, gnu::target("avx512f")]] static void AddProduct(Integers& sum, int32_t word,
                                                                        Integers b) {
    asm("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(word - Integers{}), "v"(b));
  }
};
#else
using Vnni = Widening;
#endif

// The tile's columns lie in one strip.
template <typename Bytes, int64_t kRows>
[[gnu::noinline]] void MultiplyInt8Tile(const Int8Product& p, int64_t top, int64_t left,
                                        Prefetcher& upcoming) {
  const int64_t rows = std::min(kRows, p.a.rows - top);
  const int64_t in_block = kInt8Run / 4;
  const int64_t words = p.a.blocks() * in_block;
  const int64_t strip = left / kInt8Strip;
  const int32_t* b = p.b + strip * kInt8Strip * words + left % kInt8Strip;
  const int32_t* a[kRows];
  for (int64_t i = 0; i < kRows; ++i)
    a[i] = reinterpret_cast<const int32_t*>(p.a.bytes) + (top + std::min(i, rows - 1)) * words;
  Floats totals[kRows * kTileVectors] = {};
  Prefetcher ahead = upcoming;
  for (int64_t block = 0; block < p.a.blocks(); ++block) {
    const auto scale_of = [&](int64_t i) __attribute__((always_inline)) {
      return p.a.scales[(top + std::min(i / kTileVectors, rows - 1)) * p.a.blocks() + block];
    };
    Integers sums[kRows * kTileVectors];
    // Each byte of b is 128 too large.
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i)
      sums[i] = -128 * scale_of(i).sum - Integers{};
    for (int64_t k = block * in_block; k < (block + 1) * in_block; ++k, b += kInt8Strip) {
      ahead.Step();
#pragma GCC unroll 32
      for (int64_t i = 0; i < kRows * kTileVectors; ++i) {
        Integers own;
        std::memcpy(&own, b + i % kTileVectors * kLanes, sizeof own);
        Bytes::AddProduct(sums[i], a[i / kTileVectors][k], own);
      }
    }
    const float* scales =
        p.b_scales + (strip * p.a.blocks() + block) * kInt8Strip + left % kInt8Strip;
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i) {
      totals[i] = Fma(__builtin_convertvector(sums[i], Floats) * scale_of(i).scale,
                      Load(scales + i % kTileVectors * kLanes), totals[i]);
    }
  }
  upcoming = ahead;
  StoreTile<kRows>({.m = rows,
                    .n = std::min(kTileColumns, p.n - left),
                    .c = p.c + top * p.n + left,
                    .c_stride = p.n},
                   totals);
}

// A strip stays in the cache while a band of rows passes by it.
template <typename Bytes>
void MultiplyInt8(const Int8Product& p) {
  constexpr int64_t kBand = 192;
  const int64_t strips = (p.n + kInt8Strip - 1) / kInt8Strip;
  const int64_t in_strip = p.a.blocks() * kInt8Run / 4 * kInt8Strip;
  const int64_t parts = (p.a.rows + kBand - 1) / kBand * strips;
#pragma omp parallel for schedule(static) if (p.n * p.a.width > kWorthThreads)
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = part % strips * kInt8Strip;
    const int64_t end = std::min(p.a.rows, (part / strips + 1) * kBand);
    Prefetcher next({reinterpret_cast<const float*>(p.b + (part + 1) % strips * in_strip)}, 1,
                    in_strip);
    for (int64_t top = part / strips * kBand; top < end; top += Bytes::kRows) {
      const auto multiply = end - top > 4   ? MultiplyInt8Tile<Bytes, Bytes::kRows>
                            : end - top > 2 ? MultiplyInt8Tile<Bytes, 4>
                                            : MultiplyInt8Tile<Bytes, 2>;
      for (int64_t left = first; left < std::min(first + kInt8Strip, p.n); left += kTileColumns)
        multiply(p, top, left, next);
    }
  }
}

}  // namespace muster::MUSTER_ISA

// The sparse head's kernels.
#pragma once

#include "worker/trainer/kernels/cpu/words.h"

namespace muster::MUSTER_ISA {

inline uint32_t BitsOf(auto flags) {
#if MUSTER_LANES == 16
  return _mm512_movepi32_mask(__builtin_bit_cast(__m512i, flags));
#elif MUSTER_LANES == 8
  return _mm256_movemask_ps(__builtin_bit_cast(__m256, flags));
#else
  return _mm_movemask_ps(__builtin_bit_cast(__m128, flags));
#endif
}

// One piece of the columns in one band of rows, whose bits and sums stay in the cache.
inline void SiftTile(const SiftArgs args, int64_t band, int64_t piece) {
  const int64_t left = piece * kSiftPiece;
  const int64_t width = std::min(kSiftPiece, args.width - left);
  alignas(64) Floats of_columns[kSiftPiece / kLanes] = {};
  alignas(64) Words bits_of_columns[kSiftPiece / kLanes] = {};
  for (int64_t row = band * kMaskBits; row < std::min(args.rows, (band + 1) * kMaskBits); ++row) {
    const float* x = args.gradient_tv.As<float>() + row * args.stride + left;
    uint32_t* words = args.kept_tw + row * MaskWords(args.width) + left / kMaskBits;
    Floats sum{};
    int count = 0;
    for (int64_t first = 0; first < width; first += kMaskBits) {
      uint32_t word = 0;
#pragma GCC unroll 8
      for (int64_t i = first; i < first + kMaskBits; i += kLanes) {
        __builtin_prefetch(x + i + args.stride);
        const Floats value = Load(x + i, width - i, -args.shift) + args.shift;
        const auto drops = (value >= args.least) & (value <= args.most);
        const Floats dropped = drops ? Max(value, Floats{}) : Floats{};
        sum += dropped;
        of_columns[i / kLanes] += dropped;
        bits_of_columns[i / kLanes] |= drops ? Words{} : (1U << row % kMaskBits) - Words{};
        word |= BitsOf(~drops) << (i - first);
      }
      words[first / kMaskBits] = word;
      count += __builtin_popcount(word);
    }
    args.dropped_tp[row * args.pieces() + piece] = SumOf(sum);
    args.count_tp[row * args.pieces() + piece] = count;
  }
  std::memcpy(args.dropped_bv + band * args.width + left, of_columns, width * sizeof(float));
  std::memcpy(args.kept_bv + band * args.width + left, bits_of_columns, width * sizeof(uint32_t));
}

// The entries are listed first, so that their loads from all over memory overlap.
template <typename Dense, typename Out>
void AddKeptRow(const KeptProduct args, int64_t slice, int64_t row, const Dense* dense, Out* out) {
  const int64_t first = args.FirstWord(slice);
  const int64_t end = args.FirstWord(slice + 1);
  float* values = ThreadScratch(ScratchUse::kRows, (end - first) * kMaskBits + 1);
  auto* columns = reinterpret_cast<int32_t*>(
      ThreadScratch(ScratchUse::kLeftPanel, (end - first) * kMaskBits + 1));
  int64_t size = 0;
  for (int64_t word = first; word < end; ++word) {
    for (uint32_t bits = args.Word(row, word); bits != 0; bits &= bits - 1)
      columns[size++] = static_cast<int32_t>(word * kMaskBits + __builtin_ctz(bits));
  }
  for (int64_t i = 0; i < size; ++i)
    values[i] = args.sparse.As<float>()[args.PlaceOf(row, columns[i])] + args.shift;

  out += (slice * args.rows + row) * args.width;
  const auto add = [&]<int64_t kVectors>(int64_t left, int64_t count) {
    Floats sums[kVectors] = {};
    for (int64_t i = 0; i < size; ++i) {
      const Dense* ahead = dense + columns[std::min(i + 4, size - 1)] * args.width + left;
#pragma GCC unroll 16
      for (int64_t j = 0; j < kVectors; ++j) {
        __builtin_prefetch(ahead + j * kLanes);
        sums[j] = Fma(Splat(values[i]),
                      Load(dense + columns[i] * args.width + left + j * kLanes, count), sums[j]);
      }
    }
#pragma GCC unroll 16
    for (int64_t j = 0; j < kVectors; ++j) {
      const int64_t at = left + j * kLanes;
      if (slice == 0 && args.factors_r != nullptr) {
        sums[j] += args.factors_r[row] * Load(args.rest_2d + at, count) +
                   Load(args.rest_2d + args.width + at, count);
      }
      Store(out + at, Load(out + at, count) + sums[j], count);
    }
  };
  constexpr int64_t kAtOnce = kLanes == 16 ? 16 : 8;  // By the number of registers.
  int64_t left = 0;
  for (; left + kAtOnce * kLanes <= args.width; left += kAtOnce * kLanes)
    add.template operator()<kAtOnce>(left, kLanes);
  for (; left + 4 * kLanes <= args.width; left += 4 * kLanes)
    add.template operator()<4>(left, kLanes);
  for (; left < args.width; left += kLanes) add.template operator()<1>(left, args.width - left);
}

}  // namespace muster::MUSTER_ISA

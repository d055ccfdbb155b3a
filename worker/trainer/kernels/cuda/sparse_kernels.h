// CUDA twins of the sparse head's kernels. Masks have a fixed size, so the host needn't learn how
// many entries there are before it launches the products.
#pragma once

#include "worker/trainer/kernels/cuda/quads.h"

namespace muster::gpu {

// Returns whether the entry is kept, and otherwise adds it to the sum.
MUSTER_DEVICE bool Sift(const SiftArgs& args, float entry, float& dropped) {
  const float value = entry + args.shift;
  const bool drops = value >= args.least && value <= args.most;
  dropped += drops ? fmaxf(value, 0) : 0;
  return !drops;
}

// Has a row for each piece of each token. A lane takes whole words.
struct SiftPiece {
  SiftArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t number, int lane) const {
    const int64_t row = number / args.pieces();
    const int64_t left = number % args.pieces() * kSiftPiece;
    float dropped = 0;
    float count = 0;
    for (int64_t first = left + lane * kMaskBits; first < left + kSiftPiece && first < args.width;
         first += kWarp * kMaskBits) {
      const int64_t rest = args.width - first;
      uint32_t word = 0;
      Columns{0, static_cast<int>(rest < kMaskBits ? rest : kMaskBits), 1}.ForEach(
          [&](int bit, int bits) {
            const Quad x = LoadQuad(args.gradient_tv, row * args.stride + first + bit, bits);
            for (int i = 0; i < 4; ++i) {
              if (i >= bits || !Sift(args, x.x[i], dropped)) continue;
              word |= 1U << (bit + i);
              ++count;
            }
          });
      args.kept_tw[row * MaskWords(args.width) + first / kMaskBits] = word;
    }
    dropped = WarpSum(thread, dropped);
    count = WarpSum(thread, count);
    if (lane != 0) return;
    args.dropped_tp[number] = dropped;
    args.count_tp[number] = static_cast<int32_t>(count);
  }
};

// Its rows are the bands.
struct SiftBand {
  SiftArgs args;

  MUSTER_DEVICE void operator()(int64_t band, Columns columns) const {
    columns.ForEach([&](int column, int count) {
      Quad dropped{};
      Four<uint32_t> words{};
      for (int bit = 0; bit < kMaskBits && band * kMaskBits + bit < args.rows; ++bit) {
        const Quad x =
            LoadQuad(args.gradient_tv, (band * kMaskBits + bit) * args.stride + column, count);
        for (int i = 0; i < 4; ++i) words.x[i] |= Sift(args, x.x[i], dropped.x[i]) ? 1U << bit : 0;
      }
      StoreQuad(args.dropped_bv + band * args.width + column, dropped, count);
      StoreQuad(args.kept_bv + band * args.width + column, words, count);
    });
  }
};

MUSTER_DEVICE int LowestBit(uint32_t bits) {
#ifdef __CUDACC__
  return __ffs(static_cast<int>(bits)) - 1;
#else
  return __builtin_ctz(bits);
#endif
}

// Has a row for every kColumns of each row of each slice. All lanes follow the same bits.
struct AddKeptPiece {
  static constexpr int kQuads = 4;
  static constexpr int kColumns = 4 * kQuads * kWarp;
  KeptProduct args;

  constexpr int64_t InRow() const { return BlocksFor(args.width, kColumns); }

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t number, int lane) const {
    const int64_t out_row = number / InRow();
    const int64_t slice = out_row / args.rows;
    const int64_t row = out_row % args.rows;
    const auto for_quads = [&](const auto& body) {
      for (int j = 0; j < kQuads; ++j) {
        const int64_t at = number % InRow() * kColumns + int64_t{4} * (j * kWarp + lane);
        if (at < args.width) body(j, at, static_cast<int>(args.width - at));
      }
    };
    Quad sums[kQuads] = {};
    const int64_t end = args.FirstWord(slice + 1);
    for (int64_t word = args.FirstWord(slice); word < end; ++word) {
      for (uint32_t bits = args.Word(row, word); bits != 0; bits &= bits - 1) {
        const int64_t column = word * kMaskBits + LowestBit(bits);
        const float value = LoadQuad(args.sparse, args.PlaceOf(row, column), 1).x[0] + args.shift;
        for_quads([&](int j, int64_t at, int count) {
          const Quad x = LoadQuad(args.dense_cd, column * args.width + at, count);
          for (int i = 0; i < 4; ++i) sums[j].x[i] = fmaf(value, x.x[i], sums[j].x[i]);
        });
      }
    }
    for_quads([&](int j, int64_t at, int count) {
      if (slice == 0 && args.factors_r != nullptr) {
        const Quad scaled = LoadQuad(args.rest_2d + at, count);
        const Quad plain = LoadQuad(args.rest_2d + args.width + at, count);
        for (int i = 0; i < 4; ++i) sums[j].x[i] += args.factors_r[row] * scaled.x[i] + plain.x[i];
      }
      Quad out = LoadQuad(args.out_srd, out_row * args.width + at, count);
      for (int i = 0; i < 4; ++i) out.x[i] += sums[j].x[i];
      StoreQuad(args.out_srd, out_row * args.width + at, out, count);
    });
  }
};

}  // namespace muster::gpu

// CUDA twins of attention. One launch covers every head of every sequence, at its own size.
#pragma once

#include "worker/trainer/kernels/cuda/threads.h"

namespace muster::gpu {

// The part of a tensor that belongs to one head of one sequence.
struct Operand {
  enum Kind : uint8_t { kQueries, kKeys, kWeights };
  struct View {
    int64_t first, rows, columns, row_stride, column_stride;
  };

  Kind kind;
  const float* data;
  bool transposed = false;

  constexpr View Of(const AttentionArgs& args, const AttentionPair& pair) const {
    View view{pair.first_weight, pair.queries, pair.keys, pair.keys, 1};
    if (kind == kQueries) view = {pair.first_query, pair.queries, args.head_width, args.width(), 1};
    if (kind == kKeys) view = {pair.first_key, pair.keys, args.head_width, args.width(), 1};
    if (!transposed) return view;
    return {view.first, view.columns, view.rows, view.column_stride, view.row_stride};
  }
};

// out = a × b for every pair. A block takes a square tile, and each thread 4 × 4 of it.
struct PairProduct {
  static constexpr int kTile = 64;
  static constexpr int kDepth = 16;
  static constexpr int kStride = kTile + 4;  // Spreads a column over the memory banks.
  static_assert(2 * kDepth * kStride <= kSharedFloats);

  AttentionArgs args;
  Operand a, b;
  Operand::Kind out_kind;
  float* out;
  bool only_kept = false;  // `a` is the weights, of which the dropped ones count as zero.

  // Of the largest pair.
  constexpr Operand::View Bounds() const {
    return Operand{out_kind, out}.Of(args, {0, 0, args.most_queries, args.most_keys, 0, 0, 0});
  }
  constexpr int64_t TilesAcross() const { return BlocksFor(Bounds().columns, kTile); }
  constexpr int64_t Tiles() const { return BlocksFor(Bounds().rows, kTile) * TilesAcross(); }

  // Into [kDepth, kStride]. Neighbouring threads read neighbouring addresses.
  MUSTER_DEVICE static void Stage(const float* data, const Operand::View& view, int64_t first_row,
                                  int64_t first_column, bool only_kept, int index, float* staged) {
    for (int i = index; i < kTile * kDepth; i += kBlockThreads) {
      const int row = view.column_stride == 1 ? i / kDepth : i % kTile;
      const int column = view.column_stride == 1 ? i % kDepth : i / kTile;
      const bool inside = first_row + row < view.rows && first_column + column < view.columns;
      const float x = inside ? data[view.first + (first_row + row) * view.row_stride +
                                    (first_column + column) * view.column_stride]
                             : 0;
      staged[column * kStride + row] = only_kept && x < 0 ? 0 : x;
    }
  }

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const AttentionPair pair = args.Pair(thread.block / Tiles());
    const int64_t top = thread.block % Tiles() / TilesAcross() * kTile;
    const int64_t left = thread.block % TilesAcross() * kTile;
    const Operand::View result = Operand{out_kind, out}.Of(args, pair);
    if (top >= result.rows || left >= result.columns) return;
    const Operand::View a_view = a.Of(args, pair);
    const Operand::View b_view = Operand{b.kind, b.data, !b.transposed}.Of(args, pair);
    float* a_staged = thread.shared;
    float* b_staged = thread.shared + int64_t{kDepth} * kStride;
    const int row = thread.index / 16 * 4;
    const int column = thread.index % 16 * 4;
    float sums[4][4] = {};
    for (int64_t first = 0; first < a_view.columns; first += kDepth) {
      Stage(a.data, a_view, top, first, only_kept, thread.index, a_staged);
      Stage(b.data, b_view, left, first, false, thread.index, b_staged);
      thread.Sync();
      for (int k = 0; k < kDepth; ++k) {
        for (int i = 0; i < 4; ++i) {
          for (int j = 0; j < 4; ++j)
            sums[i][j] = fmaf(a_staged[k * kStride + row + i], b_staged[k * kStride + column + j],
                              sums[i][j]);
        }
      }
      thread.Sync();
    }
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 4; ++j) {
        if (top + row + i >= result.rows || left + column + j >= result.columns) continue;
        out[result.first + (top + row + i) * result.row_stride + left + column + j] =
            sums[i][j] * (only_kept ? args.dropout.scale : 1);
      }
    }
  }
};

// Turns x + bias into e^(that - its maximum), and returns one over their sum. A lane touches only
// every kWarp-th element.
template <typename Thread>
MUSTER_DEVICE float Exponentiate(const Thread& thread, int lane, float* x, const float* bias,
                                 int64_t size) {
  float most = -INFINITY;
  for (int64_t i = lane; i < size; i += kWarp) {
    if (bias != nullptr) x[i] += bias[i];
    most = fmaxf(most, x[i]);
  }
  most = WarpMax(thread, most);
  float sum = 0;
  for (int64_t i = lane; i < size; i += kWarp) sum += x[i] = expf(x[i] - most);
  return 1 / WarpSum(thread, sum);
}

// This and the next have most_queries rows for each pair.
struct SoftmaxRow {
  AttentionArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t number, int lane) const {
    const AttentionPair pair = args.Pair(number / args.most_queries);
    const int64_t q = number % args.most_queries;
    if (q >= pair.queries) return;
    float* row = args.weights + pair.first_weight + q * pair.keys;
    const int64_t seen = args.causal ? q + 1 : pair.keys;
    const float* bias =
        args.bias_ho == nullptr ? nullptr : args.bias_ho + args.BiasOf(pair.head, q);
    const float share = Exponentiate(thread, lane, row, bias, seen);
    const Mask mask = args.MaskOf(pair, q);
    for (int64_t k = lane; k < pair.keys; k += kWarp)
      row[k] = k < seen ? row[k] * (mask.Keeps(k) ? share : -share) : 0;
  }
};

struct SoftmaxRowBackward {
  AttentionArgs args;
  float* scores;  // The gradient of the kept weights becomes that of the scores.

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t number, int lane) const {
    const AttentionPair pair = args.Pair(number / args.most_queries);
    const int64_t q = number % args.most_queries;
    if (q >= pair.queries) return;
    const float* marked = args.weights + pair.first_weight + q * pair.keys;
    float* row = scores + pair.first_weight + q * pair.keys;
    float sum = 0;
    for (int64_t k = lane; k < pair.keys; k += kWarp)
      sum += row[k] *= marked[k] < 0 ? 0 : marked[k] * args.dropout.scale;
    const float mean = WarpSum(thread, sum);
    for (int64_t k = lane; k < pair.keys; k += kWarp) row[k] -= fabsf(marked[k]) * mean;
  }
};

// A block for each pair. A thread sums a diagonal of the scores' gradient.
struct BiasBackward {
  AttentionArgs args;
  AttentionGradients gradient;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const AttentionPair pair = args.Pair(thread.block);
    for (int64_t offset = 1 - pair.queries + thread.index; offset < pair.keys;
         offset += kBlockThreads) {
      float sum = 0;
      for (int64_t q = offset < 0 ? -offset : 0; q < pair.queries && q + offset < pair.keys; ++q)
        sum += gradient.scores[pair.first_weight + q * pair.keys + q + offset];
      gradient.bias_sho[args.BiasOf(thread.block, 0) + offset] += sum;
    }
  }
};

// Has a row for each head of each row of the lookup.
struct LookUpHead {
  LookupArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t number, int lane) const {
    const int64_t head = number % args.heads;
    const int64_t* listed = args.keys_rn + number / args.heads * args.most_keys;
    const float* query = args.query_re + number * args.head_width;
    float* scores = args.scores_rhn + number * args.most_keys;
    int64_t keys = 0;
    for (; keys < args.most_keys && listed[keys] >= 0; ++keys) {
      const float* key = args.key_te + args.KeyAt(listed[keys], head);
      float sum = 0;
      for (int64_t i = lane; i < args.head_width; i += kWarp) sum += query[i] * key[i];
      sum = WarpSum(thread, sum);
      if (keys % kWarp == lane) scores[keys] = sum;
    }
    const float* bias = args.bias_hn == nullptr ? nullptr : args.bias_hn + head * args.most_keys;
    const float share = Exponentiate(thread, lane, scores, bias, keys);
    for (int64_t i = lane; i < BlocksFor(args.head_width, kWarp) * kWarp; i += kWarp) {
      float sum = 0;
      for (int64_t k = 0; k < keys; ++k) {
        // Only the lane that wrote a score is sure to see it.
        const int owner = static_cast<int>(k % kWarp);
        const float score = thread.Exchange(owner == lane ? scores[k] : 0, owner ^ lane);
        if (i < args.head_width) sum += score * args.value_te[args.KeyAt(listed[k], head) + i];
      }
      if (i < args.head_width) args.out_re[number * args.head_width + i] = sum * share;
    }
  }
};

}  // namespace muster::gpu

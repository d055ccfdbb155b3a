// CUDA twins of attention. One launch covers every head of every sequence, at its own size. Scores
// stay in registers and shared memory, a tile at a time, and the backward pass computes them again.
#pragma once

#include "worker/trainer/kernels/cuda/tiles.h"

namespace muster::gpu {

MUSTER_DEVICE float Capped(float score, float cap) {
  return cap == 0 ? score : cap * tanhf(score / cap);
}

struct ScoreTile {
  const AttentionArgs& args;
  const AttentionPair& pair;
  TokenRun queries, keys;

  // A tile's worth from `begin` on, or all up to `end` if that is less.
  static constexpr TokenRun From(int64_t begin, int64_t end) {
    return {begin, begin + kTile < end ? begin + kTile : end};
  }

  template <typename Float>
  MUSTER_DEVICE Rows<Float> RowsOf(Float* data, int64_t stride, TokenRun run) const {
    return {data, static_cast<int>(stride), static_cast<int>(run.size()),
            static_cast<int>(args.head_width)};
  }
  template <typename Float>
  MUSTER_DEVICE Rows<Float> OfQueries(Float* x_te) const {
    return RowsOf(x_te + args.QueryAt(pair, queries.begin), args.width(), queries);
  }
  MUSTER_DEVICE Rows<const float> Queries() const {
    return RowsOf(args.QueriesFrom(pair, queries.begin).data, args.query_te.stride, queries);
  }
  MUSTER_DEVICE Rows<const float> OfKeys(HeadRows x_te) const {
    return RowsOf(args.KeysFrom(x_te, pair, keys.begin).data, x_te.stride, keys);
  }
  MUSTER_DEVICE Rows<float> OfKeyGradients(float* x_te) const {
    return RowsOf(x_te + args.KeyGradientAt(pair, keys.begin), args.width(), keys);
  }

  // With the bias or the cap, and -∞ wherever there is no query, or one that doesn't see the key.
  template <typename Thread>
  MUSTER_DEVICE Patch Scores(const Tiles<Thread>& tiles) const {
    Patch scores = tiles.Compare(Queries(), OfKeys(args.key_te));
    for (int i = 0; i < 4; ++i) {
      const int64_t q = queries.begin + tiles.row() + i;
      const TokenRun seen = q < queries.end ? args.KeysOf(pair, {q, q + 1}) : TokenRun{};
      for (int j = 0; j < 4; ++j) {
        const int64_t k = keys.begin + tiles.column() + j;
        float& score = scores.rows[i].x[j];
        if (k < seen.begin || k >= seen.end) {
          score = -INFINITY;
        } else if (args.bias_ho != nullptr) {
          score += args.bias_ho[args.BiasOf(pair.head, q) + k];
        } else {
          score = Capped(score, args.score_cap);
        }
      }
    }
    return scores;
  }

  // `mask` is the pair's, and the other two count from the tile's corner.
  constexpr bool Keeps(const Mask& mask, int row, int column) const {
    return mask.threshold == 0 ||
           mask.Keeps((queries.begin + row) * pair.keys + keys.begin + column);
  }
};

// A block for each tile of a pair's queries.
struct AttendTile {
  static constexpr int kShared = kTileSharedFloats;

  AttentionArgs args;

  constexpr int64_t TilesDown() const { return BlocksFor(args.most_queries, kTile); }

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const AttentionPair pair = args.Pair(thread.block / TilesDown());
    // The last queries see the most keys, so their blocks start first.
    const int64_t top = (TilesDown() - 1 - thread.block % TilesDown()) * kTile;
    if (top >= pair.queries) return;
    const Tiles<Thread> tiles(thread);
    const TokenRun queries = ScoreTile::From(top, pair.queries);
    const TokenRun seen = args.KeysOf(pair, queries);
    const Mask mask = args.MaskOf(pair);
    Softmax running[4];  // Until the last tile, the sums are of this thread's columns alone.
    for (int64_t left = seen.begin; left < seen.end; left += kTile) {
      const ScoreTile tile{args, pair, queries, ScoreTile::From(left, seen.end)};
      Patch weights = tile.Scores(tiles);
      Quad before{};
      Quad after{{1, 1, 1, 1}};
      for (int i = 0; i < 4; ++i) {
        float* x = weights.rows[i].x;
        float most = running[i].most;
        for (int j = 0; j < 4; ++j) most = fmaxf(most, x[j]);
        most = WarpMax(thread, most, kRowThreads);
        before.x[i] = expf(running[i].most - most);
        running[i] = {most, running[i].sum * before.x[i]};
        for (int j = 0; j < 4; ++j) {
          running[i].sum += x[j] = expf(x[j] - most);
          if (!tile.Keeps(mask, tiles.row() + i, tiles.column() + j)) x[j] = 0;
        }
        if (tile.keys.end < seen.end) continue;
        running[i].sum = WarpSum(thread, running[i].sum, kRowThreads);
        after.x[i] = args.dropout.scale / running[i].sum;
        if (tiles.column() == 0 && tiles.row() + i < queries.size())
          args.SoftmaxOf(pair, top + tiles.row() + i) = running[i];
      }
      tiles.Hold(weights, /*transposed=*/true);
      tiles.Mix(tile.OfKeys(args.value_te), tile.OfQueries(args.out_te), left > seen.begin, before,
                after);
    }
  }
};

// Has a row for each head of each query. Its output times that output's gradient is the mean, under
// its weights, of the weights' gradient. It also clears the parts of the query's gradient.
struct BeginAttentionBackward {
  AttentionArgs args;
  AttentionGradients gradient;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t number, int lane) const {
    float sum = 0;
    for (int64_t i = number * args.head_width + lane; i < (number + 1) * args.head_width;
         i += kWarp) {
      sum += args.out_te[i] * gradient.out_te[i];
      for (int64_t part = 0; part < gradient.parts; ++part)
        gradient.query_pte[part * args.queries * args.width() + i] = 0;
    }
    sum = WarpSum(thread, sum);
    if (lane == 0) gradient.mean_th[number] = sum;
  }
};

// A block for each part of a pair. The parts take turns at the tiles of keys.
struct AttendPartBackward {
  static constexpr int kShared = kTileSharedFloats;

  AttentionArgs args;
  AttentionGradients gradient;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const AttentionPair pair = args.Pair(thread.block / gradient.parts);
    const int64_t part = thread.block % gradient.parts;
    const Tiles<Thread> tiles(thread);
    const Mask mask = args.MaskOf(pair);
    float* query_te = gradient.query_pte + part * args.queries * args.width();
    for (int64_t left = part * kTile; left < pair.keys; left += gradient.parts * kTile) {
      const TokenRun keys = ScoreTile::From(left, pair.keys);
      const TokenRun seeing = args.QueriesOf(pair, keys);
      for (int64_t top = seeing.begin; top < seeing.end; top += kTile) {
        const ScoreTile tile{args, pair, ScoreTile::From(top, seeing.end), keys};
        Patch weights = tile.Scores(tiles);
        Patch scores = tiles.Compare(tile.OfQueries(gradient.out_te), tile.OfKeys(args.value_te));
        SoftmaxBackward(tiles, tile, mask, weights, scores);
        tiles.Hold(weights, /*transposed=*/false);
        tiles.Mix(tile.OfQueries(gradient.out_te), tile.OfKeyGradients(gradient.value_te),
                  top > seeing.begin);
        tiles.Hold(scores, /*transposed=*/false);
        if (gradient.bias_psho != nullptr) AddToBias(tiles, tile, part, thread.index);
        tiles.Mix(tile.Queries(), tile.OfKeyGradients(gradient.key_te), top > seeing.begin);
        tiles.Hold(scores, /*transposed=*/true);
        tiles.Mix(tile.OfKeys(args.key_te), tile.OfQueries(query_te), /*adds=*/true);
      }
    }
  }

  // Turns the scores into the weights that dropout kept, and the gradient of those weights into
  // that of the scores.
  template <typename Thread>
  MUSTER_DEVICE void SoftmaxBackward(const Tiles<Thread>& tiles, const ScoreTile& tile,
                                     const Mask& mask, Patch& scores, Patch& gradients) const {
    for (int i = 0; i < 4; ++i) {
      // A row past the last has no finite score, so any query's softmax gives it zeros.
      const int row = tiles.row() + i < tile.queries.size() ? tiles.row() + i : 0;
      const int64_t number = args.NumberOf(tile.pair, tile.queries.begin + row);
      const Softmax softmax = args.softmax_th[number];
      const float share = 1 / softmax.sum;
      const float mean = gradient.mean_th[number];
      for (int j = 0; j < 4; ++j) {
        const float weight = expf(scores.rows[i].x[j] - softmax.most) * share;
        const float kept =
            tile.Keeps(mask, row, tiles.column() + j) ? weight * args.dropout.scale : 0;
        float& of_score = gradients.rows[i].x[j];
        of_score = of_score * kept - weight * mean;
        // A key that isn't seen has no weight, and a score of -∞.
        if (args.score_cap > 0 && weight > 0) {
          const float tangent = scores.rows[i].x[j] / args.score_cap;
          of_score *= 1 - tangent * tangent;
        }
        scores.rows[i].x[j] = kept;
      }
    }
  }

  // A thread sums one diagonal of the held gradient of the scores.
  template <typename Thread>
  MUSTER_DEVICE void AddToBias(const Tiles<Thread>& tiles, const ScoreTile& tile, int64_t part,
                               int thread) const {
    const auto rows = static_cast<int>(tile.queries.size());
    const auto columns = static_cast<int>(tile.keys.size());
    const int offset = thread + 1 - rows;
    if (offset >= columns) return;
    float sum = 0;
    for (int i = offset < 0 ? -offset : 0; i < rows && i + offset < columns; ++i)
      sum += tiles.HeldAt(i, i + offset);
    const int64_t own = part * args.pairs() + tile.pair.index;
    gradient.bias_psho[args.BiasOf(own, tile.queries.begin) + tile.keys.begin + offset] += sum;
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
      if (keys % kWarp == lane) scores[keys] = Capped(sum, args.score_cap);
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

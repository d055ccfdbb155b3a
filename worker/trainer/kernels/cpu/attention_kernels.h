// Attention for one head of one sequence, a tile of its scores at a time. A tile stays in the
// cache, and is computed again in the backward pass.
#pragma once

#include "worker/trainer/kernels/cpu/multiply.h"
#include "worker/trainer/kernels/cpu/row_kernels.h"

namespace muster::MUSTER_ISA {

inline constexpr int64_t kMostTileQueries = 32 * kTileRows;
inline constexpr int64_t kMostTileKeys = 256;
inline constexpr int64_t kKeyUnit = 64;  // A multiple of every instruction set's kTileColumns.

inline void AddScaled(float* sum, const float* x, float factor, int64_t size) {
  ForVectors(size, [&](int64_t i, int64_t count) {
    Store(sum + i, Load(sum + i, count) + Load(x + i, count) * factor, count);
  });
}

inline void CapScores(float* x, int64_t size, float cap) {
  if (cap == 0) return;
  ForVectors(size, [&](int64_t i, int64_t count) {
    Store(x + i, Tanh(Load(x + i, count) / cap) * cap, count);
  });
}

// Cuts `whole` into runs of nearly equal sizes, each but the last a multiple of `unit`.
inline void ForRuns(TokenRun whole, int64_t most, int64_t unit, const auto& body) {
  const int64_t size = EvenPart(whole.size(), (whole.size() + most - 1) / most, unit);
  for (int64_t begin = whole.begin; begin < whole.end; begin += size)
    body(TokenRun{begin, std::min(begin + size, whole.end)});
}

struct ScoreTile {
  const AttentionArgs& args;
  const AttentionPair& pair;
  TokenRun queries, keys;
  bool first;  // Of its queries' tiles.

  // Calls body(tile) for each tile in which some query sees some key.
  static void ForAll(const AttentionArgs& args, const AttentionPair& pair, const auto& body) {
    // About half of a tile on the diagonal is wasted, so those of short sequences are lower.
    const int64_t most =
        args.causal && pair.queries <= 2 * kMostTileKeys ? kMostTileQueries / 3 : kMostTileQueries;
    ForRuns({0, pair.queries}, most, kTileRows, [&](TokenRun queries) {
      const TokenRun seen = args.KeysOf(pair, queries);
      ForRuns(seen, kMostTileKeys, kKeyUnit, [&](TokenRun keys) {
        body(ScoreTile{args, pair, queries, keys, keys.begin == seen.begin});
      });
    });
  }

  // Rows start on cache lines, and not all in the same few sets of the cache.
  int64_t stride() const { return ((keys.size() + kLine - 1) / kLine | 1) * kLine; }
  int64_t floats() const { return queries.size() * stride(); }
  // These three are the tile's rows of a tensor.
  HeadRows Queries() const { return args.QueriesFrom(pair, queries.begin); }
  HeadRows OfQueries(const float* x_te) const {
    return {x_te + args.QueryAt(pair, queries.begin), args.width()};
  }
  Matrix OfKeys(HeadRows x_te, bool transposed = false) const {
    const HeadRows rows = args.KeysFrom(x_te, pair, keys.begin);
    return {rows.data, rows.stride, transposed};
  }

  void Multiply(const Product& product) const {
    args.may_round ? MultiplyInCache<Bf16Pairs>(product) : MultiplyInCache<Singles<false>>(product);
  }

  // out [queries, keys] = a × bᵀ.
  void Compare(HeadRows a, HeadRows b_te, float* out) const {
    Multiply({queries.size(),
              keys.size(),
              args.head_width,
              {a.data, a.stride},
              OfKeys(b_te, /*transposed=*/true),
              out,
              stride()});
  }
  // Adds weights × x to the queries' rows of `out_te`, which the first tile replaces.
  void AddToQueries(const float* weights, HeadRows x_te, float* out_te) const {
    Multiply({queries.size(),
              args.head_width,
              keys.size(),
              {weights, stride()},
              OfKeys(x_te),
              out_te + args.QueryAt(pair, queries.begin),
              args.width(),
              !first});
  }
  // Adds weightsᵀ × x to the keys' rows of `out_te`, which the first queries' tiles replace.
  void AddToKeys(const float* weights, HeadRows x, float* out_te) const {
    Multiply({keys.size(),
              args.head_width,
              queries.size(),
              {weights, stride(), true},
              {x.data, x.stride},
              out_te + args.KeyGradientAt(pair, keys.begin),
              args.width(),
              queries.begin > 0});
  }

  // The columns that a query sees, which may be none.
  TokenRun ColumnsOf(int64_t query) const {
    const TokenRun seen = args.KeysOf(pair, {query, query + 1});
    return {std::clamp(seen.begin, keys.begin, keys.end) - keys.begin,
            std::clamp(seen.end, keys.begin, keys.end) - keys.begin};
  }
  void ClearAllBut(TokenRun columns, float* row) const {
    if (columns.begin > 0) std::fill(row, row + columns.begin, 0);
    ForVectors(keys.size() - columns.end,
               [&](int64_t k, int64_t count) { Store(row + columns.end + k, Floats{}, count); });
  }
};

// Turns a query's scores into e^(score - most), with dropout, and keeps its softmax running.
inline void Exponentiate(const ScoreTile& tile, int64_t query, const Mask mask, float* row,
                         float* out) {
  const AttentionArgs& args = tile.args;
  Softmax& softmax = args.SoftmaxOf(tile.pair, query);
  if (tile.first) softmax = {};
  const TokenRun columns = tile.ColumnsOf(query);
  const int64_t first_key = tile.keys.begin + columns.begin;
  float* x = row + columns.begin;
  CapScores(x, columns.size(), args.score_cap);
  if (args.bias_ho != nullptr)
    AddScaled(x, args.bias_ho + args.BiasOf(tile.pair.head, query) + first_key, 1, columns.size());
  const float most = std::max(softmax.most, Largest(x, columns.size()));
  if (!tile.first && most > softmax.most) {
    const float factor = std::exp(softmax.most - most);
    softmax.sum *= factor;
    Scale(out, args.head_width, factor);
  }
  RowSum sum;
  ForVectors(columns.size(), [&](int64_t k, int64_t count) {
    const Floats term = Exp(Load(x + k, count, -INFINITY) - most);
    sum.Add(term);
    Store(x + k, IfKept(mask, first_key + k, term), count);
  });
  softmax = {most, softmax.sum + sum.Total()};
  tile.ClearAllBut(columns, row);
}

inline void AttendPair(const AttentionArgs args, int64_t index) {
  const AttentionPair pair = args.Pair(index);
  const Mask mask = args.MaskOf(pair);
  ScoreTile::ForAll(args, pair, [&](const ScoreTile& tile) {
    float* scores = ThreadScratch(ScratchUse::kRows, tile.floats());
    tile.Compare(tile.Queries(), args.key_te, scores);
    for (int64_t q = tile.queries.begin; q < tile.queries.end; ++q) {
      Exponentiate(tile, q, mask.After(q * pair.keys),
                   scores + (q - tile.queries.begin) * tile.stride(),
                   args.out_te + args.QueryAt(pair, q));
    }
    tile.AddToQueries(scores, args.value_te, args.out_te);
  });
  for (int64_t q = 0; q < pair.queries; ++q) {
    Scale(args.out_te + args.QueryAt(pair, q), args.head_width,
          args.dropout.scale / args.SoftmaxOf(pair, q).sum);
  }
}

// Turns a query's scores into the weights that dropout kept, and the gradient of those weights into
// that of the scores.
inline void SoftmaxBackward(const ScoreTile& tile, const AttentionGradients& gradient,
                            int64_t query, const Mask mask, float* scores, float* gradients) {
  const AttentionArgs& args = tile.args;
  const AttentionPair& pair = tile.pair;
  const int64_t at = args.QueryAt(pair, query);
  const float mean = Dot(args.out_te + at, gradient.out_te + at, args.head_width);
  const Softmax softmax = args.SoftmaxOf(pair, query);
  const float share = 1 / softmax.sum;
  const float scale = args.dropout.scale;
  const TokenRun columns = tile.ColumnsOf(query);
  const int64_t first_key = tile.keys.begin + columns.begin;
  const float* bias =
      args.bias_ho == nullptr ? nullptr : args.bias_ho + args.BiasOf(pair.head, query) + first_key;
  float* x = scores + columns.begin;
  float* x_gradient = gradients + columns.begin;
  const float cap = args.score_cap;
  CapScores(x, columns.size(), cap);
  ForVectors(columns.size(), [&](int64_t k, int64_t count) {
    const Floats score =
        Load(x + k, count, -INFINITY) + (bias == nullptr ? Floats{} : Load(bias + k, count));
    const Floats weight = Exp(score - softmax.most) * share;
    const Floats kept = IfKept(mask, first_key + k, weight * scale);
    Store(x + k, kept, count);
    const Floats of_score = Load(x_gradient + k, count) * kept - weight * mean;
    Store(x_gradient + k, cap == 0 ? of_score : of_score * (1 - score * score / (cap * cap)),
          count);
  });
  if (gradient.bias_psho != nullptr) {
    AddScaled(gradient.bias_psho + args.BiasOf(pair.index, query) + first_key, x_gradient, 1,
              columns.size());
  }
  tile.ClearAllBut(columns, scores);
  tile.ClearAllBut(columns, gradients);
}

inline void AttendPairBackward(const AttentionArgs args, const AttentionGradients gradient,
                               int64_t index) {
  const AttentionPair pair = args.Pair(index);
  const Mask mask = args.MaskOf(pair);
  int64_t written = 0;  // The keys whose gradients have been begun.
  ScoreTile::ForAll(args, pair, [&](const ScoreTile& tile) {
    float* scores = ThreadScratch(ScratchUse::kRows, 2 * tile.floats());
    float* gradients = scores + tile.floats();
    tile.Compare(tile.Queries(), args.key_te, scores);
    tile.Compare(tile.OfQueries(gradient.out_te), args.value_te, gradients);
    for (int64_t q = tile.queries.begin; q < tile.queries.end; ++q) {
      const int64_t row = (q - tile.queries.begin) * tile.stride();
      SoftmaxBackward(tile, gradient, q, mask.After(q * pair.keys), scores + row, gradients + row);
    }
    for (; tile.queries.begin > 0 && written < tile.keys.end; ++written) {
      for (float* x_te : {gradient.key_te, gradient.value_te})
        std::fill_n(x_te + args.KeyGradientAt(pair, written), args.head_width, 0);
    }
    written = std::max(written, tile.keys.end);
    tile.AddToKeys(scores, tile.OfQueries(gradient.out_te), gradient.value_te);
    tile.AddToKeys(gradients, tile.Queries(), gradient.key_te);
    tile.AddToQueries(gradients, args.key_te, gradient.query_pte);
  });
}

inline void LookUpHead(const LookupArgs args, int64_t row, int64_t head) {
  constexpr int64_t kAtOnce = 4;
  const int64_t* listed = args.keys_rn + row * args.most_keys;
  const int64_t keys = std::find(listed, listed + args.most_keys, -1) - listed;
  const int64_t stride = args.key_heads * args.head_width;
  const int64_t first = args.KeyAt(0, head);
  const float* query = args.query_re + (row * args.heads + head) * args.head_width;
  float* scores = args.scores_rhn + (row * args.heads + head) * args.most_keys;
  for (int64_t key = 0; key < keys; key += kAtOnce) {
    RowSum sums[kAtOnce];
    ForVectors(args.head_width, [&](int64_t i, int64_t count) {
#pragma GCC unroll 4
      for (int64_t j = 0; j < kAtOnce; ++j) {
        const float* of_key = args.key_te + listed[std::min(key + j, keys - 1)] * stride + first;
        sums[j].AddProduct(Load(query + i, count), Load(of_key + i, count));
      }
    });
#pragma GCC unroll 4
    for (int64_t j = 0; j < kAtOnce; ++j) {
      if (key + j < keys) scores[key + j] = sums[j].Total();
    }
  }
  CapScores(scores, keys, args.score_cap);
  if (args.bias_hn != nullptr) AddScaled(scores, args.bias_hn + head * args.most_keys, 1, keys);
  const float share = 1 / SumOfExponentials(scores, keys, Largest(scores, keys), scores);
  float* out = args.out_re + (row * args.heads + head) * args.head_width;
  const auto mix = [&]<int64_t kVectors>(int64_t left, int64_t count) {
    Floats sums[kVectors] = {};
    for (int64_t key = 0; key < keys; ++key) {
      const float* value = args.value_te + listed[key] * stride + first + left;
#pragma GCC unroll 4
      for (int64_t j = 0; j < kVectors; ++j)
        sums[j] = Fma(Splat(scores[key]), Load(value + j * kLanes, count), sums[j]);
    }
#pragma GCC unroll 4
    for (int64_t j = 0; j < kVectors; ++j) Store(out + left + j * kLanes, sums[j] * share, count);
  };
  int64_t left = 0;
  for (; left + kAtOnce * kLanes <= args.head_width; left += kAtOnce * kLanes)
    mix.template operator()<kAtOnce>(left, kLanes);
  for (; left < args.head_width; left += kLanes)
    mix.template operator()<1>(left, args.head_width - left);
}

}  // namespace muster::MUSTER_ISA

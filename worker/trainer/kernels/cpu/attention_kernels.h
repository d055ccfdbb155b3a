// Attention for one head of one sequence, whose weights stay in the cache meanwhile.
#pragma once

#include "worker/trainer/kernels/cpu/multiply.h"
#include "worker/trainer/kernels/cpu/row_kernels.h"

namespace muster::MUSTER_ISA {

inline void AddScaled(float* sum, const float* x, float factor, int64_t size) {
  ForVectors(size, [&](int64_t i, int64_t count) {
    Store(sum + i, Load(sum + i, count) + Load(x + i, count) * factor, count);
  });
}

inline void AttendPair(const AttentionArgs args, float* out_te, int64_t index) {
  const AttentionPair pair = args.Pair(index);
  const int64_t keys = pair.keys;
  float* kept_qk = ThreadScratch(ScratchUse::kRows, pair.queries * keys);
  MultiplyOnThisThread({pair.queries,
                        keys,
                        args.head_width,
                        {args.query_te + pair.first_query, args.width()},
                        {args.key_te + pair.first_key, args.width(), true},
                        kept_qk,
                        keys});
  Mask mask = args.MaskOf(pair, 0);
  for (int64_t q = 0; q < pair.queries; ++q, mask.first_index += keys) {
    float* row = kept_qk + q * keys;
    float* weights = args.weights + pair.first_weight + q * keys;
    const int64_t seen = args.causal ? q + 1 : keys;
    if (args.bias_ho != nullptr) AddScaled(row, args.bias_ho + args.BiasOf(pair.head, q), 1, seen);
    const float share = 1 / SumOfExponentials(row, seen, Largest(row, seen), row);
    std::memset(row + seen, 0, (keys - seen) * sizeof(float));
    ForVectors(keys, [&](int64_t k, int64_t count) {
      const Floats weight = Load(row + k, count) * share;
      const Floats marked = IfKept(mask, k, weight, -weight);
      Store(weights + k, marked, count);
      Store(row + k, Max(Floats{}, marked) * args.dropout.scale, count);
    });
  }
  MultiplyOnThisThread({pair.queries,
                        args.head_width,
                        keys,
                        {kept_qk, keys},
                        {args.value_te + pair.first_key, args.width()},
                        out_te + pair.first_query,
                        args.width()});
}

inline void AttendPairBackward(const AttentionArgs args, const AttentionGradients gradient,
                               int64_t index) {
  const AttentionPair pair = args.Pair(index);
  const int64_t keys = pair.keys;
  const int64_t stride = args.width();
  const float* weights = args.weights + pair.first_weight;
  const Matrix out{gradient.out_te + pair.first_query, stride};
  float* work_qk = ThreadScratch(ScratchUse::kRows, pair.queries * keys);
  const auto kept = [&](Floats marked) { return Max(Floats{}, marked) * args.dropout.scale; };
  const auto to_keys = [&](Matrix of_queries, float* result_te) {
    MultiplyOnThisThread({keys,
                          args.head_width,
                          pair.queries,
                          {work_qk, keys, true},
                          of_queries,
                          result_te + pair.first_key,
                          stride});
  };

  ForVectors(pair.queries * keys, [&](int64_t i, int64_t count) {
    Store(work_qk + i, kept(Load(weights + i, count)), count);
  });
  to_keys(out, gradient.value_te);
  MultiplyOnThisThread({pair.queries,
                        keys,
                        args.head_width,
                        out,
                        {args.value_te + pair.first_key, stride, true},
                        work_qk,
                        keys});
  for (int64_t q = 0; q < pair.queries; ++q, weights += keys) {
    float* row = work_qk + q * keys;
    Floats sum{};
    ForVectors(keys, [&](int64_t k, int64_t count) {
      sum += Load(row + k, count) * kept(Load(weights + k, count));
    });
    const float mean = SumOf(sum);
    ForVectors(keys, [&](int64_t k, int64_t count) {
      const Floats marked = Load(weights + k, count);
      Store(row + k, Load(row + k, count) * kept(marked) - Abs(marked) * mean, count);
    });
    if (gradient.bias_sho != nullptr)
      AddScaled(gradient.bias_sho + args.BiasOf(index, q), row, 1, keys);
  }
  MultiplyOnThisThread({pair.queries,
                        args.head_width,
                        keys,
                        {work_qk, keys},
                        {args.key_te + pair.first_key, stride},
                        gradient.query_te + pair.first_query,
                        stride});
  to_keys({args.query_te + pair.first_query, stride}, gradient.key_te);
}

inline void LookUpRow(const LookupArgs args, int64_t row) {
  const int64_t* listed = args.keys_rn + row * args.most_keys;
  const int64_t width = args.heads * args.head_width;
  float* scores_hn = args.scores_rhn + row * args.heads * args.most_keys;
  float* out = args.out_re + row * width;
  int64_t keys = 0;
  for (; keys < args.most_keys && listed[keys] >= 0; ++keys) {
    for (int64_t head = 0; head < args.heads; ++head) {
      const int64_t first = head * args.head_width;
      scores_hn[head * args.most_keys + keys] =
          Dot(args.query_re + row * width + first, args.key_te + args.KeyAt(listed[keys], head),
              args.head_width);
    }
  }
  for (int64_t head = 0; head < args.heads; ++head) {
    float* scores = scores_hn + head * args.most_keys;
    if (args.bias_hn != nullptr) AddScaled(scores, args.bias_hn + head * args.most_keys, 1, keys);
    Scale(scores, keys, 1 / SumOfExponentials(scores, keys, Largest(scores, keys), scores));
  }
  std::memset(out, 0, width * sizeof(float));
  for (int64_t key = 0; key < keys; ++key) {
    for (int64_t head = 0; head < args.heads; ++head) {
      const int64_t first = head * args.head_width;
      AddScaled(out + first, args.value_te + args.KeyAt(listed[key], head),
                scores_hn[head * args.most_keys + key], args.head_width);
    }
  }
}

}  // namespace muster::MUSTER_ISA

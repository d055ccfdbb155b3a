// Kernels that take one token's row at a time.
#pragma once

#include "worker/trainer/kernels/cpu/lanes.h"

namespace muster::MUSTER_ISA {

inline void DropRow(const DropArgs args, int64_t row) {
  const Mask mask = args.dropout.OfRow(row, args.width);
  ForVectors(args.width, [&](int64_t i, int64_t count) {
    const int64_t at = row * args.width + i;
    const Floats x = IfKept(mask, i, Load(args.x.As<float>() + at, count) * args.dropout.scale);
    Store(args.out.As<float>() + at,
          !args.residual ? x : x + Load(args.residual.As<float>() + at, count), count);
  });
}

inline float Dot(const float* a, const float* b, int64_t size) {
  RowSum sum;
  ForVectors(size, [&](int64_t i, int64_t count) {
    sum.AddProduct(Load(a + i, count), Load(b + i, count));
  });
  return sum.Total();
}

inline void NormRow(const NormArgs args, float epsilon, float* out_td, int64_t row) {
  const float* x = args.x_td + row * args.width;
  const auto width = static_cast<float>(args.width);
  if (args.mean_t != nullptr) {
    RowSum sum;
    ForVectors(args.width, [&](int64_t i, int64_t count) { sum.Add(Load(x + i, count)); });
    args.mean_t[row] = sum.Total() / width;
  }
  const float mean = args.MeanOf(row);
  RowSum squares;
  ForVectors(args.width, [&](int64_t i, int64_t count) {
    const Floats centred = Load(x + i, count, mean) - mean;
    squares.AddProduct(centred, centred);
  });
  const float scale = args.scale_t[row] = 1 / std::sqrt(squares.Total() / width + epsilon);
  ForVectors(args.width, [&](int64_t i, int64_t count) {
    const Floats out = (Load(x + i, count) - mean) * scale * Load(args.weight_d + i, count);
    Store(out_td + row * args.width + i,
          args.bias_d == nullptr ? out : out + Load(args.bias_d + i, count), count);
  });
}

inline void NormRowsBackward(const NormArgs args, const NormGradients gradient, int64_t block) {
  float* partial = gradient.weight_partial + block * args.width;
  std::memset(partial, 0, args.width * sizeof(float));
  const auto width = static_cast<float>(args.width);
  for (int64_t row = block * kNormRows; row < std::min(args.rows, (block + 1) * kNormRows); ++row) {
    const float* x = args.x_td + row * args.width;
    const float* out = gradient.out_td + row * args.width;
    float* in = gradient.x_td + row * args.width;
    const float scale = args.scale_t[row];
    const float mean = args.MeanOf(row);
    RowSum sum;
    ForVectors(args.width, [&](int64_t i, int64_t count) {
      const Floats product = Load(out + i, count) * ((Load(x + i, count) - mean) * scale);
      Store(partial + i, Load(partial + i, count) + product, count);
      sum.AddProduct(product, Load(args.weight_d + i, count));
    });
    const float along = sum.Total() / width * scale;
    const float shift = args.mean_t == nullptr ? 0 : Dot(out, args.weight_d, args.width) / width;
    ForVectors(args.width, [&](int64_t i, int64_t count) {
      const Floats weighted = Load(out + i, count) * Load(args.weight_d + i, count) - shift;
      Store(in + i, Load(in + i, count) + (weighted - (Load(x + i, count) - mean) * along) * scale,
            count);
    });
  }
}

// Every activation is x times a factor from 0 to 1.
struct Factor {
  Floats value, slope;
};

[[gnu::always_inline]] inline Factor FactorOf(Activation activation, Floats x) {
  if (activation == Activation::kRelu) return {x > 0 ? Splat(1) : Floats{}, Floats{}};
  if (activation == Activation::kGelu) {
    Floats value;
    for (int lane = 0; lane < kLanes; ++lane) value[lane] = std::erfc(x[lane] * -kRootHalf) / 2;
    return {value, Exp(x * x * -0.5F) * kNormalPeak};
  }
  const bool silu = activation == Activation::kSilu;
  const float linear = silu ? 1 : kGeluLinear;
  const float cubic = silu ? 0 : kGeluCubic;
  const Floats value = 1 / (1 + Exp(-x * (linear + cubic * x * x)));
  return {value, value * (1 - value) * (linear + 3 * cubic * x * x)};
}

inline void GateRow(const GateArgs args, float* out_tf, int64_t row) {
  const Mask mask = args.dropout.OfRow(row, args.width);
  ForVectors(args.width, [&](int64_t i, int64_t count) {
    const int64_t at = row * args.stride + i;
    const Floats x = Load(args.x_tf.As<float>() + at, count);
    const Floats gate = !args.gate_tf ? Splat(1) : Load(args.gate_tf.As<float>() + at, count);
    const Floats out = x * FactorOf(args.activation, x).value * gate * args.dropout.scale;
    Store(out_tf + row * args.width + i, IfKept(mask, i, out), count);
  });
}

inline void GateRowBackward(const GateArgs args, const float* gradient_tf, int64_t row) {
  const Mask mask = args.dropout.OfRow(row, args.width);
  ForVectors(args.width, [&](int64_t i, int64_t count) {
    const int64_t at = row * args.stride + i;
    const Floats x = Load(args.x_tf.As<float>() + at, count);
    const Factor factor = FactorOf(args.activation, x);
    Floats gradient =
        IfKept(mask, i, Load(gradient_tf + row * args.width + i, count) * args.dropout.scale);
    if (args.gate_tf) {
      const Floats gate = Load(args.gate_tf.As<float>() + at, count);
      Store(args.gate_tf.As<float>() + at, gradient * x * factor.value, count);
      gradient *= gate;
    }
    Store(args.x_tf.As<float>() + at, gradient * (factor.value + x * factor.slope), count);
  });
}

inline float Largest(const float* x, int64_t size) {
  Floats most = Splat(-INFINITY);
  ForVectors(size,
             [&](int64_t i, int64_t count) { most = Max(most, Load(x + i, count, -INFINITY)); });
  return MaxOf(most);
}

// A vocabulary is summed in pieces, which stay in the first-level cache and keep the sum exact.
inline constexpr int64_t kPiece = 2048;

// The sum of e^(x - most). The terms go to `out`, unless that is null.
inline float SumOfExponentials(const float* x, int64_t size, float most, float* out) {
  RowSum sum;
  ForVectors(size, [&](int64_t i, int64_t count) {
    __builtin_prefetch(x + i + kPiece);
    const Floats term = Exp(Load(x + i, count, -INFINITY) - most);
    if (out != nullptr) Store(out + i, term, count);
    sum.Add(term);
  });
  return sum.Total();
}

inline void Scale(float* x, int64_t size, float factor) {
  ForVectors(size,
             [&](int64_t i, int64_t count) { Store(x + i, Load(x + i, count) * factor, count); });
}

// Returns the logarithm of the sum of e^x. Leaves each piece's largest value in `most`, and in
// `out`, unless that is null, the exponentials relative to it.
inline double LogSumByPieces(const float* x, int64_t size, float* most, float* out) {
  double sum = 0;
  double overall = -HUGE_VAL;
  for (int64_t i = 0; i < size; i += kPiece, ++most) {
    const int64_t count = std::min(kPiece, size - i);
    *most = Largest(x + i, count);
    const float own = SumOfExponentials(x + i, count, *most, out == nullptr ? out : out + i);
    if (*most > overall) sum *= std::exp(std::exchange(overall, *most) - *most);
    sum += own * std::exp(*most - overall);
  }
  return overall + std::log(sum);
}

inline void LossOfRow(const LossArgs args, int64_t row) {
  float* x = args.logits_tv.As<float>() + row * args.stride;
  float* most = ThreadScratch(ScratchUse::kRows, args.width / kPiece + 1);
  const float label = x[args.labels_t[row]];
  const double total = LogSumByPieces(x, args.width, most, args.gradient_scale == 0 ? nullptr : x);
  args.loss_t[row] = static_cast<float>(total - label);
  if (args.gradient_scale == 0) return;
  const float spread = args.smoothing / static_cast<float>(args.width) * args.gradient_scale;
  for (int64_t first = 0; first < args.width; first += kPiece, ++most) {
    const auto factor = static_cast<float>(std::exp(*most - total) * args.gradient_scale);
    float* piece = x + first;
    ForVectors(std::min(kPiece, args.width - first), [&](int64_t i, int64_t count) {
      Store(piece + i, Load(piece + i, count) * factor - spread, count);
    });
  }
  x[args.labels_t[row]] =
      static_cast<float>((std::expm1(label - total) + args.smoothing) * args.gradient_scale) -
      spread;
}

inline void BestOfRow(const BestArgs args, int64_t row) {
  const float* x = args.logits_rv + row * args.width;
  float* most = ThreadScratch(ScratchUse::kRows, args.width / kPiece + 1);
  const double total = LogSumByPieces(x, args.width, most, nullptr);
  int64_t* best = args.tokens + row * args.count;
  int64_t held = 0;
  for (int64_t first = 0; first < args.width; first += kPiece, ++most) {
    if (held == args.count && *most <= x[best[held - 1]]) continue;
    for (int64_t i = first; i < std::min(first + kPiece, args.width); ++i) {
      if (held == args.count && !(x[i] > x[best[held - 1]])) continue;
      held = std::min(held + 1, args.count);
      int64_t place = held - 1;
      for (; place > 0 && x[i] > x[best[place - 1]]; --place) best[place] = best[place - 1];
      best[place] = i;
    }
  }
  for (int64_t i = 0; i < args.count; ++i)
    args.log_probabilities[row * args.count + i] = static_cast<float>(x[best[i]] - total);
}

}  // namespace muster::MUSTER_ISA

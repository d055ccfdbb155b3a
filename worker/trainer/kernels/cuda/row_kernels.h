// CUDA twins of the kernels that take one row at a time.
#pragma once

#include "worker/trainer/kernels/cuda/quads.h"

namespace muster::gpu {

// Dropout of the quad at that column.
MUSTER_DEVICE Quad Dropped(Quad quad, const Mask& mask, int column, float scale) {
  if (mask.threshold == 0) return quad;
  for (int i = 0; i < 4; ++i) quad.x[i] = mask.Keeps(column + i) ? quad.x[i] * scale : 0;
  return quad;
}

struct DropPiece {
  DropArgs args;

  MUSTER_DEVICE void operator()(int64_t row, Columns columns) const {
    const Mask mask = args.dropout.OfRow(row, args.width);
    columns.ForEach([&](int column, int count) {
      const int64_t at = row * args.width + column;
      Quad out = LoadQuad(args.x, at, count);
      const Quad residual = args.residual ? LoadQuad(args.residual, at, count) : Quad{};
      out = Dropped(out, mask, column, args.dropout.scale);
      for (int i = 0; i < 4; ++i) out.x[i] += residual.x[i];
      StoreQuad(args.out, at, out, count);
    });
  }
};

struct NormRow {
  NormArgs args;
  float epsilon;
  Numbers out_td;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t row, int lane) const {
    const float* x = args.x_td + row * args.width;
    const Columns columns = Columns::Of(args.width, lane);
    const auto width = static_cast<float>(args.width);
    float mean = 0;
    if (args.mean_t != nullptr) {
      columns.ForEach([&](int column, int count) {
        for (const float each : LoadQuad(x + column, count).x) mean += each;
      });
      mean = WarpSum(thread, mean) / width;
      if (lane == 0) args.mean_t[row] = mean;
    }
    float sum = 0;
    columns.ForEach([&](int column, int count) {
      const Quad in = LoadQuad(x + column, count);
      for (int i = 0; i < 4; ++i) sum += i < count ? (in.x[i] - mean) * (in.x[i] - mean) : 0;
    });
    const float scale = 1 / sqrtf(WarpSum(thread, sum) / width + epsilon);
    if (lane == 0) args.scale_t[row] = scale;
    columns.ForEach([&](int column, int count) {
      Quad out = LoadQuad(x + column, count);
      const Quad weight = LoadQuad(args.weight_d + column, count);
      const Quad bias = args.bias_d == nullptr ? Quad{} : LoadQuad(args.bias_d + column, count);
      for (int i = 0; i < 4; ++i) out.x[i] = (out.x[i] - mean) * scale * weight.x[i] + bias.x[i];
      StoreQuad(out_td, row * args.width + column, out, count);
    });
  }
};

// A block for every kNormRows, which it reads again from the cache for the weight's gradient.
struct NormRowsBackward {
  NormArgs args;
  NormGradients gradient;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t first = thread.block * kNormRows;
    const int64_t end = first + kNormRows < args.rows ? first + kNormRows : args.rows;
    for (int64_t row = first + thread.index / kWarp; row < end; row += kBlockWarps)
      AddToInput(thread, row);
    Columns::Of(args.width, thread.index, kBlockThreads).ForEach([&](int column, int count) {
      Quad sum{};
      for (int64_t row = first; row < end; ++row) {
        const Quad x = LoadQuad(args.x_td + row * args.width + column, count);
        const Quad out = LoadQuad(gradient.out_td + row * args.width + column, count);
        for (int i = 0; i < 4; ++i)
          sum.x[i] += out.x[i] * ((x.x[i] - args.MeanOf(row)) * args.scale_t[row]);
      }
      StoreQuad(gradient.weight_partial + thread.block * args.width + column, sum, count);
    });
  }

  template <typename Thread>
  MUSTER_DEVICE void AddToInput(const Thread& thread, int64_t row) const {
    const Columns columns = Columns::Of(args.width, thread.index % kWarp);
    const float scale = args.scale_t[row];
    const float mean = args.MeanOf(row);
    const auto width = static_cast<float>(args.width);
    const auto weighted_at = [&](int column, int count) {
      Quad out = LoadQuad(gradient.out_td + row * args.width + column, count);
      const Quad weight = LoadQuad(args.weight_d + column, count);
      for (int i = 0; i < 4; ++i) out.x[i] *= weight.x[i];
      return out;
    };
    float sum = 0;
    float shift = 0;
    columns.ForEach([&](int column, int count) {
      const Quad x = LoadQuad(args.x_td + row * args.width + column, count);
      const Quad weighted = weighted_at(column, count);
      for (int i = 0; i < 4; ++i) {
        sum += weighted.x[i] * ((x.x[i] - mean) * scale);
        shift += weighted.x[i];
      }
    });
    const float along = WarpSum(thread, sum) / width * scale;
    shift = args.mean_t == nullptr ? 0 : WarpSum(thread, shift) / width;
    columns.ForEach([&](int column, int count) {
      const int64_t at = row * args.width + column;
      const Quad x = LoadQuad(args.x_td + at, count);
      Quad in = LoadQuad(gradient.x_td + at, count);
      const Quad weighted = weighted_at(column, count);
      for (int i = 0; i < 4; ++i)
        in.x[i] += (weighted.x[i] - shift - (x.x[i] - mean) * along) * scale;
      StoreQuad(gradient.x_td + at, in, count);
    });
  }
};

// Every activation is x times a factor from 0 to 1.
struct Factor {
  float value, slope;
};

MUSTER_DEVICE Factor FactorOf(Activation activation, float x) {
  if (activation == Activation::kRelu) return {x > 0 ? 1.0F : 0.0F, 0};
  if (activation == Activation::kGelu)
    return {erfcf(x * -kRootHalf) / 2, expf(x * x / -2) * kNormalPeak};
  const float linear = activation == Activation::kSilu ? 1 : kGeluLinear;
  const float cubic = activation == Activation::kSilu ? 0 : kGeluCubic;
  const float value = 1 / (1 + expf(-x * (linear + cubic * x * x)));
  return {value, value * (1 - value) * (linear + 3 * cubic * x * x)};
}

// Ones, if there is no gate.
MUSTER_DEVICE Quad GateAt(const GateArgs& args, int64_t at, int count) {
  return args.gate_tf ? LoadQuad(args.gate_tf, at, count) : Quad{{1, 1, 1, 1}};
}

struct GatePiece {
  GateArgs args;
  Numbers out_tf;

  MUSTER_DEVICE void operator()(int64_t row, Columns columns) const {
    const Mask mask = args.dropout.OfRow(row, args.width);
    columns.ForEach([&](int column, int count) {
      const int64_t at = row * args.stride + column;
      Quad x = LoadQuad(args.x_tf, at, count);
      const Quad gate = GateAt(args, at, count);
      for (int i = 0; i < 4; ++i)
        x.x[i] = x.x[i] * FactorOf(args.activation, x.x[i]).value * gate.x[i];
      StoreQuad(out_tf, row * args.width + column, Dropped(x, mask, column, args.dropout.scale),
                count);
    });
  }
};

struct GatePieceBackward {
  GateArgs args;
  Numbers gradient_tf;

  MUSTER_DEVICE void operator()(int64_t row, Columns columns) const {
    const Mask mask = args.dropout.OfRow(row, args.width);
    columns.ForEach([&](int column, int count) {
      const int64_t at = row * args.stride + column;
      const Quad x = LoadQuad(args.x_tf, at, count);
      Quad gate = GateAt(args, at, count);
      Quad gradient = Dropped(LoadQuad(gradient_tf, row * args.width + column, count), mask, column,
                              args.dropout.scale);
      for (int i = 0; i < 4; ++i) {
        const Factor factor = FactorOf(args.activation, x.x[i]);
        const float of_activated = gradient.x[i] * gate.x[i];
        gate.x[i] = gradient.x[i] * x.x[i] * factor.value;
        gradient.x[i] = of_activated * (factor.value + x.x[i] * factor.slope);
      }
      if (args.gate_tf) StoreQuad(args.gate_tf, at, gate, count);
      StoreQuad(args.x_tf, at, gradient, count);
    });
  }
};

struct RotateRow {
  RotationArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t row, int lane) const {
    const auto half = static_cast<int>(args.half);
    const int in_head = (half + 3) / 4;  // Quads of pairs.
    const int quads = static_cast<int>(args.width) / (2 * half) * in_head;
    for (int number = lane; number < quads; number += kWarp) {
      const int pair = number % in_head * 4;
      const int count = half - pair;
      const int64_t at = row * args.stride + int64_t{number / in_head} * 2 * half + pair;
      const Quad cosines = LoadQuad(args.cosines + row * half + pair, count);
      const Quad sines = LoadQuad(args.sines + row * half + pair, count);
      Quad first = LoadQuad(args.x_te, at, count);
      Quad second = LoadQuad(args.x_te, at + half, count);
      for (int i = 0; i < 4; ++i) args.Turn(cosines.x[i], sines.x[i], first.x[i], second.x[i]);
      StoreQuad(args.x_te, at, first, count);
      StoreQuad(args.x_te, at + half, second, count);
    }
  }
};

// A block for each row. The sum follows the running maximum, which saves a pass over the logits.
struct LossOfRow {
  LossArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t start = thread.block * args.stride;
    const auto label = static_cast<int>(args.labels_t[thread.block]);
    const float label_logit = LoadQuad(args.logits_tv, start + label, 1).x[0];
    const Columns columns = Columns::Of(args.width, thread.index, kBlockThreads);
    float own_most = -FLT_MAX;
    float sum = 0;
    columns.ForEach([&](int column, int count) {
      Quad x = LoadQuad(args.logits_tv, start + column, count);
      const float before = own_most;
      for (int i = 0; i < 4; ++i) {
        if (i >= count) x.x[i] = -INFINITY;
        own_most = fmaxf(own_most, x.x[i]);
      }
      if (own_most > before) sum *= expf(before - own_most);
      for (const float each : x.x) sum += expf(each - own_most);
    });
    const float most = WarpMax(thread, OfEachWarp(thread, WarpMax(thread, own_most), -INFINITY));
    sum = WarpSum(thread, sum * expf(own_most - most));
    const float log_sum = logf(WarpSum(thread, OfEachWarp(thread, sum, 0)));
    if (thread.index == 0) args.loss_t[thread.block] = log_sum - (label_logit - most);
    if (args.gradient_scale == 0) return;
    const float spread = args.smoothing / static_cast<float>(args.width);
    const float of_label = expm1f(label_logit - most - log_sum) + args.smoothing;
    columns.ForEach([&](int column, int count) {
      Quad x = LoadQuad(args.logits_tv, start + column, count);
      for (int i = 0; i < 4; ++i) {
        const float excess = column + i == label ? of_label : expf(x.x[i] - most - log_sum);
        x.x[i] = (excess - spread) * args.gradient_scale;
      }
      StoreQuad(args.logits_tv, start + column, x, count);
    });
  }
};

// Each id belongs to one block, which adds that id's rows in order.
struct AddOwnRows {
  static constexpr int64_t kBlocks = 128;
  AddRowsArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    for (int64_t row = 0; row < args.rows; ++row) {
      const int64_t id = args.ids_t[row];
      if (id % kBlocks != thread.block) continue;
      for (int64_t i = thread.index; i < args.width; i += kBlockThreads)
        args.table_vd[id * args.width + i] += args.rows_td[row * args.width + i];
    }
  }
};

}  // namespace muster::gpu

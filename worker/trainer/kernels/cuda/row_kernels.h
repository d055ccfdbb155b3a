// CUDA twins of the kernels that take one row at a time.
#pragma once

#include "worker/trainer/kernels/cuda/threads.h"

namespace muster::gpu {

struct DropRow {
  DropArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t row, int lane) const {
    const Mask mask = args.dropout.OfRow(row, args.width);
    for (int64_t i = lane; i < args.width; i += kWarp) {
      const int64_t at = row * args.width + i;
      const float x = mask.Keeps(i) ? args.x[at] * args.dropout.scale : 0;
      args.out[at] = args.residual == nullptr ? x : x + args.residual[at];
    }
  }
};

struct NormRow {
  NormArgs args;
  float epsilon;
  float* out_td;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t row, int lane) const {
    const float* x = args.x_td + row * args.width;
    const auto width = static_cast<float>(args.width);
    float mean = 0;
    if (args.mean_t != nullptr) {
      for (int64_t i = lane; i < args.width; i += kWarp) mean += x[i];
      mean = WarpSum(thread, mean) / width;
      if (lane == 0) args.mean_t[row] = mean;
    }
    float sum = 0;
    for (int64_t i = lane; i < args.width; i += kWarp) sum += (x[i] - mean) * (x[i] - mean);
    const float scale = 1 / sqrtf(WarpSum(thread, sum) / width + epsilon);
    if (lane == 0) args.scale_t[row] = scale;
    for (int64_t i = lane; i < args.width; i += kWarp) {
      const float out = (x[i] - mean) * scale * args.weight_d[i];
      out_td[row * args.width + i] = args.bias_d == nullptr ? out : out + args.bias_d[i];
    }
  }
};

struct NormRowBackward {
  NormArgs args;
  NormGradients gradient;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t row, int lane) const {
    const float* x = args.x_td + row * args.width;
    const float* out = gradient.out_td + row * args.width;
    const float scale = args.scale_t[row];
    const float mean = args.MeanOf(row);
    const auto width = static_cast<float>(args.width);
    float sum = 0;
    float shift = 0;
    for (int64_t i = lane; i < args.width; i += kWarp) {
      sum += out[i] * ((x[i] - mean) * scale) * args.weight_d[i];
      shift += out[i] * args.weight_d[i];
    }
    const float along = WarpSum(thread, sum) / width * scale;
    shift = args.mean_t == nullptr ? 0 : WarpSum(thread, shift) / width;
    for (int64_t i = lane; i < args.width; i += kWarp) {
      gradient.x_td[row * args.width + i] +=
          (out[i] * args.weight_d[i] - shift - (x[i] - mean) * along) * scale;
    }
  }
};

// A block for every kNormRows.
struct NormWeightBackward {
  NormArgs args;
  NormGradients gradient;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t first = thread.block * kNormRows;
    for (int64_t i = thread.index; i < args.width; i += kBlockThreads) {
      float sum = 0;
      for (int64_t row = first; row < first + kNormRows && row < args.rows; ++row) {
        const int64_t at = row * args.width + i;
        sum += gradient.out_td[at] * ((args.x_td[at] - args.MeanOf(row)) * args.scale_t[row]);
      }
      gradient.weight_partial[thread.block * args.width + i] = sum;
    }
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

struct GateRow {
  GateArgs args;
  float* out_tf;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t row, int lane) const {
    const Mask mask = args.dropout.OfRow(row, args.width);
    for (int64_t i = lane; i < args.width; i += kWarp) {
      const int64_t at = row * args.width + i;
      const float x = args.x_tf[at];
      const float gate = args.gate_tf == nullptr ? 1 : args.gate_tf[at];
      out_tf[at] =
          mask.Keeps(i) ? x * FactorOf(args.activation, x).value * gate * args.dropout.scale : 0;
    }
  }
};

struct GateRowBackward {
  GateArgs args;
  float* gradient_tf;
  float* gate_gradient_tf;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t row, int lane) const {
    const Mask mask = args.dropout.OfRow(row, args.width);
    for (int64_t i = lane; i < args.width; i += kWarp) {
      const int64_t at = row * args.width + i;
      const float x = args.x_tf[at];
      const Factor factor = FactorOf(args.activation, x);
      float gradient = mask.Keeps(i) ? gradient_tf[at] * args.dropout.scale : 0;
      if (args.gate_tf != nullptr) {
        gate_gradient_tf[at] = gradient * x * factor.value;
        gradient *= args.gate_tf[at];
      }
      gradient_tf[at] = gradient * (factor.value + x * factor.slope);
    }
  }
};

// A block for each row. The sum follows the running maximum, which saves a pass over the logits.
struct LossOfRow {
  LossArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    float* x = args.logits_tv + thread.block * args.width;
    const int64_t label = args.labels_t[thread.block];
    const float label_logit = x[label];
    float own_most = -INFINITY;
    float sum = 0;
    for (int64_t i = thread.index; i < args.width; i += kBlockThreads) {
      if (x[i] > own_most) {
        sum *= expf(own_most - x[i]);
        own_most = x[i];
      }
      sum += expf(x[i] - own_most);
    }
    const float most = WarpMax(thread, OfEachWarp(thread, WarpMax(thread, own_most), -INFINITY));
    sum = WarpSum(thread, sum * expf(own_most - most));
    const float log_sum = logf(WarpSum(thread, OfEachWarp(thread, sum, 0)));
    if (thread.index == 0) args.loss_t[thread.block] = log_sum - (label_logit - most);
    if (args.gradient_scale == 0) return;
    const float spread = args.smoothing / static_cast<float>(args.width);
    for (int64_t i = thread.index; i < args.width; i += kBlockThreads) {
      const float log_probability = x[i] - most - log_sum;
      const float excess =
          i == label ? expm1f(log_probability) + args.smoothing : expf(log_probability);
      x[i] = (excess - spread) * args.gradient_scale;
    }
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

// CUDA twins of the kernels that update or check the state. Each does the CPU's arithmetic in the
// CPU's order, whatever the card's number of multiprocessors.
#pragma once

#include <cstring>

#include "worker/trainer/kernels/bf16_update.h"
#include "worker/trainer/kernels/cuda/quads.h"

namespace muster::gpu {

// Gives the first of every `run` threads the sum of their x, added in order.
template <typename Thread, typename Number>
MUSTER_DEVICE Number SumOfRun(const Thread& thread, Number x, int run) {
  static_assert(sizeof x <= sizeof(double));
  char* own = reinterpret_cast<char*>(thread.shared) + thread.index * sizeof x;
  memcpy(own, &x, sizeof x);
  thread.Sync();
  Number sum = 0;
  for (int i = 0; thread.index % run == 0 && i < run; ++i) {
    memcpy(&x, own + i * sizeof x, sizeof x);
    sum += x;
  }
  return sum;
}

struct AdamWPiece {
  AdamWArgs args;

  MUSTER_DEVICE void operator()(int64_t row, Columns columns) const {
    const AdamWFactors& factors = args.factors;
    const bool live = args.live == nullptr || args.live[row];
    if (!live && factors.decay == 1) return;
    columns.ForEach([&](int column, int count) {
      const int64_t at = row * args.width + column;
      Quad weight = LoadQuad(args.weight + at, count);
      if (!live) {
        for (float& each : weight.x) each *= factors.decay;
        return StoreQuad(args.weight + at, weight, count);
      }
      const Quad gradient = LoadQuad(args.gradient + at, count);
      Quad mean = LoadQuad(args.mean + at, count);
      Quad square = LoadQuad(args.mean_square + at, count);
      for (int i = 0; i < 4; ++i) {
        const float g = gradient.x[i] * factors.clip;
        const float m = mean.x[i] += factors.gain1 * (g - mean.x[i]);
        const float v = square.x[i] = square.x[i] * factors.beta2 + factors.gain2 * g * g;
        weight.x[i] = weight.x[i] * factors.decay -
                      factors.rate * (m / (sqrtf(v) * factors.unbias2 + factors.epsilon));
      }
      StoreQuad(args.weight + at, weight, count);
      StoreQuad(args.mean + at, mean, count);
      StoreQuad(args.mean_square + at, square, count);
      StoreQuad(args.gradient + at, Quad{}, count);
    });
  }
};

// A lane's quads of a row, each updated in its registers.
struct Bf16Quads {
  int lane;

  template <Rounding kRounding, bool kLive>
  MUSTER_DEVICE UpdateCounts Update(const Bf16AdamWArgs& args, int64_t row) const {
    constexpr bool kCarries = kRounding == Rounding::kCompensated;
    const uint64_t row_key = RowKey(args, row);
    UpdateCounts sum;
    Columns::Of(args.width, lane).ForEach([&](int column, int count) {
      const int64_t at = row * args.width + column;
      const auto load = [&](const uint16_t* from, bool used) {
        return used ? LoadQuad(from + at, count) : Four<uint16_t>{};
      };
      auto weight = load(args.weight, true);
      auto gradient = load(args.gradient, kLive);
      auto mean = load(args.mean, kLive);
      auto square = load(args.mean_square, kLive);
      auto carry = load(args.carry, kCarries);
      const Bf16AdamWArgs own{.weight = weight.x,
                              .gradient = gradient.x,
                              .mean = mean.x,
                              .mean_square = square.x,
                              .carry = carry.x,
                              .factors = args.factors};
      for (int i = 0; i < 4; ++i) {
        if (i < count) sum.Add(UpdateBf16<kRounding, kLive>(own, row_key, i, column + i));
      }
      StoreQuad(args.weight + at, weight, count);
      if (kCarries) StoreQuad(args.carry + at, carry, count);
      if (!kLive) return;
      StoreQuad(args.gradient + at, gradient, count);
      StoreQuad(args.mean + at, mean, count);
      StoreQuad(args.mean_square + at, square, count);
    });
    return sum;
  }
};

struct Bf16AdamWRow {
  Bf16AdamWArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t row, int lane) const {
    const UpdateCounts own = UpdateBf16Row(args, row, Bf16Quads{lane});
    const float made = WarpSum(thread, static_cast<float>(own.made));
    const float lost = WarpSum(thread, static_cast<float>(own.lost));
    if (lane < 2) args.counts[2 * row + lane] = static_cast<int32_t>(lane == 0 ? made : lost);
  }
};

struct AdafactorRow {
  AdafactorArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t row, int lane) const {
    if (args.row_factors[row] == 0 && args.decay == 1) return;
    const auto rate = static_cast<float>(args.rate * args.row_factors[row]);
    const auto decay = static_cast<float>(args.decay);
    for (int64_t i = lane; i < args.width; i += kWarp) {
      const int64_t at = row * args.width + i;
      args.weight[at] = args.weight[at] * decay - args.gradient[at] * args.column_factors[i] * rate;
      args.gradient[at] = 0;
    }
  }
};

MUSTER_DEVICE double SquareAt(const SquaresArgs& args, int64_t row, int64_t column) {
  if (args.row_factors != nullptr && args.row_factors[row] == 0) return 0;
  const double value =
      static_cast<double>(args.gradient[row * args.width + column]) * args.column_factors[column];
  return value * value;
}

// kSquareLanes threads for each row.
struct RowSquares {
  static constexpr int64_t kRows = kBlockThreads / kSquareLanes;
  SquaresArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t row = thread.block * kRows + thread.index / kSquareLanes;
    const int64_t lane = thread.index % kSquareLanes;
    const int64_t width = row < args.rows ? args.width : 0;
    const int64_t whole = width - width % kSquareLanes;
    double sum = 0;
    for (int64_t i = lane; i < whole; i += kSquareLanes) sum += SquareAt(args, row, i);
    for (int64_t i = whole; lane == 0 && i < width; ++i) sum += SquareAt(args, row, i);
    sum = SumOfRun(thread, sum, kSquareLanes);
    if (lane == 0 && row < args.rows) args.of_rows[row] = sum;
  }
};

// A thread for each of the sums.
struct ColumnSquares {
  SquaresArgs args;

  constexpr int64_t Sums() const { return BlocksFor(args.rows, kSquareRows) * args.width; }

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t place = thread.block * kBlockThreads + thread.index;
    if (place >= Sums()) return;
    const int64_t first = place / args.width * kSquareRows;
    double sum = 0;
    for (int64_t row = first; row < first + kSquareRows && row < args.rows; ++row)
      sum += SquareAt(args, row, place % args.width);
    args.of_columns[place] = sum;
  }
};

// A block for each of the sums.
struct BlockChecksum {
  ChecksumArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t first = thread.block * kChecksumBlock;
    uint64_t sum = 0;
    for (int64_t i = first + thread.index; i < first + kChecksumBlock && i < args.size;
         i += kBlockThreads)
      sum += args.TermOf(i);
    sum = SumOfRun(thread, sum, kBlockThreads);
    if (thread.index == 0) args.sums[thread.block] = sum;
  }
};

}  // namespace muster::gpu

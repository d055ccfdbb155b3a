// CUDA twins of the kernels that update or check the state. Each does the CPU's arithmetic in the
// CPU's order, whatever the card's number of multiprocessors.
#pragma once

#include <cstring>

#include "worker/trainer/kernels/bf16_update.h"
#include "worker/trainer/kernels/cuda/threads.h"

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

struct AdamWRow {
  AdamWArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& /*thread*/, int64_t row, int lane) const {
    const AdamWFactors& factors = args.factors;
    const bool live = args.live == nullptr || args.live[row];
    if (!live && factors.decay == 1) return;
    for (int64_t i = row * args.width + lane; i < (row + 1) * args.width; i += kWarp) {
      if (!live) {
        args.weight[i] *= factors.decay;
        continue;
      }
      const float g = args.gradient[i] * factors.clip;
      const float m = args.mean[i] + factors.gain1 * (g - args.mean[i]);
      const float v = args.mean_square[i] * factors.beta2 + factors.gain2 * g * g;
      args.weight[i] = args.weight[i] * factors.decay -
                       factors.rate * (m / (sqrtf(v) * factors.unbias2 + factors.epsilon));
      args.mean[i] = m;
      args.mean_square[i] = v;
      args.gradient[i] = 0;
    }
  }
};

struct Bf16AdamWRow {
  Bf16AdamWArgs args;

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread, int64_t row, int lane) const {
    const UpdateCounts own = UpdateBf16Row(args, row, lane, kWarp);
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

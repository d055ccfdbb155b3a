#include "worker/trainer/kernels/reductions.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/vectorize.h"

namespace muster {
namespace {

// So that no tensor is converted whole.
constexpr int64_t kPieceElements = int64_t{1} << 24;

MUSTER_VECTORIZE double SquaresOfRange(const float* x, int64_t begin, int64_t end) {
  constexpr int64_t kLanes = 32;
  std::array<double, kLanes> sums{};
  for (; begin + kLanes <= end; begin += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      const double value = x[begin + lane];
      sums[lane] += value * value;
    }
  }
  for (; begin < end; ++begin) sums[0] += static_cast<double>(x[begin]) * x[begin];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// Blocks have a fixed size and are added in order, whichever thread took them.
double SquaresOverBlocks(const at::Tensor& x) {
  constexpr int64_t kBlock = 1 << 16;
  const auto* data = x.const_data_ptr<float>();
  std::vector<double> sums((x.numel() + kBlock - 1) / kBlock);
  at::parallel_for(0, std::ssize(sums), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      sums[i] = SquaresOfRange(data, i * kBlock, std::min((i + 1) * kBlock, x.numel()));
    }
  });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

double SumOfSquares(const std::vector<at::Tensor>& parts) {
  if (!parts.at(0).is_cpu()) {
    const at::Tensor norms = at::stack(at::_foreach_norm(parts, 2, at::kFloat));
    return norms.cpu().to(at::kDouble).square_().sum().item<double>();
  }
  double sum = 0;
  for (const at::Tensor& x : parts) {
    for (const at::Tensor& piece : x.view(-1).split(kPieceElements))
      sum += SquaresOverBlocks(piece.to(at::kFloat));
  }
  return sum;
}

uint64_t Fingerprint(const at::Tensor& x) {
  const std::vector<at::Tensor> pieces = x.view(-1).split(kPieceElements);
  at::Tensor sums = x.new_zeros({std::ssize(pieces), kPieceElements / kChecksumBlock}, at::kLong);
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    const at::Tensor piece = pieces[i].to(at::kFloat);
    KernelsFor(x).Checksum({piece.numel(), reinterpret_cast<const uint32_t*>(Data(piece)),
                            reinterpret_cast<uint64_t*>(Data<int64_t>(sums[i]))});
  }
  sums = sums.sum(1).cpu();
  uint64_t fingerprint = 0;
  for (const int64_t sum : std::span(Data<int64_t>(sums), pieces.size()))
    fingerprint = HashWords({fingerprint, static_cast<uint64_t>(sum)});
  return fingerprint;
}

}  // namespace muster

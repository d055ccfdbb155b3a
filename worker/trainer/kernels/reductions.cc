#include "worker/trainer/kernels/reductions.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/stack.h>
#include <c10/util/accumulate.h>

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

at::Tensor SumInOrder(const at::Tensor& x, int64_t axis) {
  at::Tensor first = x.select(axis, 0);
  if (x.size(axis) == 1) return first;
  at::Tensor out = x.new_empty(first.sizes());
  const int64_t inner = c10::multiply_integers(x.sizes().slice(axis + 1));
  KernelsFor(x).SumParts({out.numel() / inner, x.size(axis), inner, Data(x), Data(out)});
  return out;
}

at::Tensor SumOfRows(const at::Tensor& x) {
  return x.is_cpu() ? SumInOrder(x.to(at::kFloat).contiguous(), 0)
                    : x.sum(0, /*keepdim=*/false, at::kFloat);
}

std::vector<double> SquaresOfEach(const std::vector<at::Tensor>& parts) {
  if (!parts.empty() && !parts[0].is_cpu()) {
    const at::Tensor squares =
        at::stack(at::_foreach_norm(parts, 2, at::kFloat)).cpu().to(at::kDouble).square_();
    return {Data<double>(squares), Data<double>(squares) + squares.numel()};
  }
  std::vector<double> sums;
  for (const at::Tensor& x : parts) {
    double& sum = sums.emplace_back();
    for (const at::Tensor& piece : x.view(-1).split(kPieceElements))
      sum += SquaresOverBlocks(piece.to(at::kFloat));
  }
  return sums;
}

double SumOfSquares(const std::vector<at::Tensor>& parts) {
  const std::vector<double> sums = SquaresOfEach(parts);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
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

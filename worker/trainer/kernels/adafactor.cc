#include "worker/trainer/kernels/adafactor.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <vector>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/vectorize.h"

namespace muster {
namespace {

// The sum of (x × factor)². Adds each term to `terms` too, unless that is null.
MUSTER_VECTORIZE double WeightedSquares(const float* __restrict x, const float* __restrict factor,
                                        double* __restrict terms, int64_t size) {
  constexpr int64_t kLanes = 16;
  std::array<double, kLanes> sums{};
  const auto add = [&](int64_t i, int64_t lane) __attribute__((always_inline)) {
    const double value = static_cast<double>(x[i]) * factor[i];
    sums[lane] += value * value;
    if (terms != nullptr) terms[i] += value * value;
  };
  int64_t i = 0;
  for (; i + kLanes <= size; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) add(i + lane, lane);
  }
  for (; i < size; ++i) add(i, 0);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

MUSTER_VECTORIZE void ApplyToRow(float* __restrict weight, float* __restrict gradient,
                                 const float* __restrict factor, float rate, float decay,
                                 int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    weight[i] = weight[i] * decay - gradient[i] * factor[i] * rate;
    gradient[i] = 0;
  }
}

class HostKernels final : public AdafactorKernels {
 public:
  void SumSquares(const at::Tensor& gradient_rc, std::span<double> rows,
                  std::span<double> columns) const override {
    const int64_t width = gradient_rc.size(1);
    const std::vector<float> ones(width, 1);
    std::vector<double> by_block((rows.size() + kBlock - 1) / kBlock * width);
    ForRows(gradient_rc, [&](int64_t row, float* gradient) {
      rows[row] = WeightedSquares(gradient, ones.data(), &by_block[row / kBlock * width], width);
    });
    std::ranges::fill(columns, 0);
    for (int64_t i = 0; i < std::ssize(by_block); ++i) columns[i % width] += by_block[i];
  }

  double SquaredUpdate(const at::Tensor& gradient_rc, UpdateFactors factors) const override {
    std::vector<double> squares(factors.rows.size());
    ForRows(gradient_rc, [&](int64_t row, float* gradient) {
      if (const double factor = factors.rows[row]; factor != 0) {
        squares[row] =
            factor * factor *
            WeightedSquares(gradient, factors.columns.data(), nullptr, gradient_rc.size(1));
      }
    });
    return std::accumulate(squares.begin(), squares.end(), 0.0);
  }

  void Apply(const at::Tensor& weight_rc, const at::Tensor& gradient_rc, UpdateFactors factors,
             double rate, double decay) const override {
    const int64_t width = gradient_rc.size(1);
    float* weight = Data(weight_rc);
    ForRows(gradient_rc, [&](int64_t row, float* gradient) {
      if (factors.rows[row] == 0 && decay == 1) return;
      ApplyToRow(weight + row * width, gradient, factors.columns.data(),
                 static_cast<float>(rate * factors.rows[row]), static_cast<float>(decay), width);
    });
  }

 private:
  static constexpr int64_t kBlock = 256;  // Rows that one thread sums in order.

  static void ForRows(const at::Tensor& gradient_rc, const auto& body) {
    float* gradient = Data(gradient_rc);
    const int64_t rows = gradient_rc.size(0);
    const int64_t width = gradient_rc.size(1);
    at::parallel_for(0, (rows + kBlock - 1) / kBlock, 1, [&](int64_t begin, int64_t end) {
      const FlushDenormals flush;
      for (int64_t row = begin * kBlock; row < std::min(end * kBlock, rows); ++row)
        body(row, gradient + row * width);
    });
  }
};

class PortableKernels final : public AdafactorKernels {
 public:
  void SumSquares(const at::Tensor& gradient_rc, std::span<double> rows,
                  std::span<double> columns) const override {
    for (const auto& [axis, sums] : {std::pair(1, rows), std::pair(0, columns)}) {
      const at::Tensor found = gradient_rc.norm(2, axis).cpu().to(at::kDouble).square_();
      std::copy_n(Data<double>(found), sums.size(), sums.begin());
    }
  }

  double SquaredUpdate(const at::Tensor& gradient_rc, UpdateFactors factors) const override {
    const at::Tensor columns = On(gradient_rc, factors.columns);
    // In pieces, so that little memory is needed beside the state.
    std::vector<at::Tensor> norms;
    for (const at::Tensor& piece : gradient_rc.split(1 + (int64_t{1} << 22) / gradient_rc.size(1)))
      norms.push_back(piece.mul(columns).norm(2, 1));
    return at::cat(norms)
        .mul_(On(gradient_rc, factors.rows))
        .to(at::kDouble)
        .square_()
        .sum()
        .item<double>();
  }

  void Apply(const at::Tensor& weight_rc, const at::Tensor& gradient_rc, UpdateFactors factors,
             double rate, double decay) const override {
    gradient_rc.mul_(On(gradient_rc, factors.columns))
        .mul_(On(gradient_rc, factors.rows).unsqueeze(1));
    weight_rc.mul_(decay).sub_(gradient_rc, rate);
    gradient_rc.zero_();
  }

 private:
  template <typename T>
  static at::Tensor On(const at::Tensor& neighbour, std::span<const T> values) {
    return Upload(at::tensor(at::ArrayRef<T>(values.data(), values.size())).to(at::kFloat),
                  neighbour.device());
  }
};

}  // namespace

const AdafactorKernels& HostAdafactor() {
  static const HostKernels kKernels;
  return kKernels;
}

const AdafactorKernels& PortableAdafactor() {
  static const PortableKernels kKernels;
  return kKernels;
}

}  // namespace muster

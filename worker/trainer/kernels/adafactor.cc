#include "worker/trainer/kernels/adafactor.h"

#include <ATen/ops/tensor.h>

#include <algorithm>

#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

template <typename T>
at::Tensor Beside(const at::Tensor& neighbour, std::span<const T> values) {
  return Upload(at::tensor(at::ArrayRef<T>(values.data(), values.size())), neighbour.device());
}

}  // namespace

void SumSquares(const at::Tensor& gradient_rc, std::span<double> rows, std::span<double> columns) {
  const int64_t height = gradient_rc.size(0);
  const int64_t width = gradient_rc.size(1);
  const int64_t partial_sums = (height + kSquareRows - 1) / kSquareRows * width;
  at::Tensor sums = gradient_rc.new_zeros({height + partial_sums}, at::kDouble);
  KernelsFor(gradient_rc)
      .Squares({height, width, Data(gradient_rc), Data(gradient_rc.new_ones({width})), nullptr,
                Data<double>(sums), Data<double>(sums) + height});
  sums = sums.cpu();
  const double* found = Data<double>(sums);
  std::copy_n(found, height, rows.begin());
  std::ranges::fill(columns, 0);
  for (int64_t i = 0; i < partial_sums; ++i) columns[i % width] += found[height + i];
}

double SquaredUpdate(const at::Tensor& gradient_rc, UpdateFactors factors) {
  at::Tensor sums = gradient_rc.new_zeros({gradient_rc.size(0)}, at::kDouble);
  KernelsFor(gradient_rc)
      .Squares({gradient_rc.size(0), gradient_rc.size(1), Data(gradient_rc),
                Data(Beside(gradient_rc, factors.columns)),
                Data<double>(Beside(gradient_rc, factors.rows)), Data<double>(sums), nullptr});
  sums = sums.cpu();
  const double* found = Data<double>(sums);
  double total = 0;
  for (const double factor : factors.rows) total += factor * factor * *found++;
  return total;
}

void AdafactorUpdate(const at::Tensor& weight_rc, const at::Tensor& gradient_rc,
                     UpdateFactors factors, double rate, double decay) {
  KernelsFor(gradient_rc)
      .Adafactor({gradient_rc.size(0), gradient_rc.size(1), Data(weight_rc), Data(gradient_rc),
                  Data(Beside(gradient_rc, factors.columns)),
                  Data<double>(Beside(gradient_rc, factors.rows)), rate, decay});
}

}  // namespace muster

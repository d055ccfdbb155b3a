#include "worker/trainer/kernels/portable_math.h"

#include <ATen/Parallel.h>

#include <cmath>

#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

at::Tensor OfEach(const at::Tensor& x, const auto& function) {
  const at::Tensor wide =
      x.to(at::kDouble, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  auto* data = Data<double>(wide);
  at::parallel_for(0, wide.numel(), 1 << 12, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) data[i] = function(data[i]);
  });
  return wide.to(x.scalar_type());
}

}  // namespace

at::Tensor Sines(const at::Tensor& x) {
  return x.is_cpu() ? OfEach(x, [](double each) { return std::sin(each); }) : x.sin();
}

at::Tensor Cosines(const at::Tensor& x) {
  return x.is_cpu() ? OfEach(x, [](double each) { return std::cos(each); }) : x.cos();
}

at::Tensor Powers(double base, const at::Tensor& x) {
  return OfEach(x, [&](double each) { return std::pow(base, each); });
}

at::Tensor Logarithms(const at::Tensor& x) {
  return OfEach(x, [](double each) { return std::log(each); });
}

std::array<std::vector<float>, 2> MeansAndDeviations(const at::Tensor& x) {
  const int64_t width = x.size(1);
  std::vector<double> sums(width);
  std::vector<double> squares(width);
  for (const float *row = Data(x), *end = row + x.numel(); row != end; row += width) {
    for (int64_t i = 0; i < width; ++i) {
      sums[i] += row[i];
      squares[i] += static_cast<double>(row[i]) * row[i];
    }
  }
  const auto rows = static_cast<double>(x.size(0));
  std::array<std::vector<float>, 2> found;
  for (int64_t i = 0; i < width; ++i) {
    const double variance = (squares[i] - sums[i] * sums[i] / rows) / (rows - 1);
    found[0].push_back(static_cast<float>(sums[i] / rows));
    found[1].push_back(static_cast<float>(std::sqrt(std::max(variance, 0.0))));
  }
  return found;
}

void CapInPlace(const at::Tensor& x, double cap) {
  if (x.is_cpu()) return CpuKernels().Cap(Data(x), x.numel(), static_cast<float>(cap));
  x.div_(cap).tanh_().mul_(cap);
}

}  // namespace muster

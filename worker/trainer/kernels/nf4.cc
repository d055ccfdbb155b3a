#include "worker/trainer/kernels/nf4.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <bit>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/vectorize.h"

namespace muster {
namespace {

// Returns the scale.
MUSTER_VECTORIZE float RoundBlock(const float* from, int64_t count, uint8_t* __restrict codes) {
  std::array<float, kNf4Block> x{};
  std::copy_n(from, count, x.begin());
  // Magnitudes compare as their bits do, and one that isn't a number is then the largest.
  int32_t most = 0;
  for (const float each : x) most = std::max(most, std::bit_cast<int32_t>(each) & INT32_MAX);
  const auto scale = std::bit_cast<float>(most);
  std::array<int32_t, kNf4Block> levels{};
  for (float& each : x) each = scale == 0 ? 0 : each / scale;
  for (int level = 1; level < 16; ++level) {
    const float border = (Nf4Args::Level(level - 1) + Nf4Args::Level(level)) / 2;
    for (size_t i = 0; i < x.size(); ++i) levels[i] += x[i] > border ? 1 : 0;
  }
  for (size_t i = 0; i < x.size() / 2; ++i) codes[i] = levels[2 * i] | levels[2 * i + 1] << 4;
  return scale;
}

}  // namespace

Nf4Matrix::Nf4Matrix(const at::Tensor& on_host, at::Device device) : width_(on_host.size(1)) {
  const int64_t blocks = Nf4Args{.width = width_}.blocks();
  const at::Tensor codes = at::empty({on_host.size(0), blocks * kNf4Block / 2}, at::kByte);
  const at::Tensor scales = at::empty({on_host.size(0), blocks});
  const float* x = Data(on_host);
  auto* code = Data<uint8_t>(codes);
  float* scale = Data(scales);
  at::parallel_for(0, scales.numel(), 1024, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t left = i % blocks * kNf4Block;
      scale[i] = RoundBlock(x + i / blocks * width_ + left, std::min(kNf4Block, width_ - left),
                            code + i * kNf4Block / 2);
    }
  });
  codes_ = codes.to(device);
  scales_ = scales.to(device);
}

at::Tensor Nf4Matrix::Rows(int64_t begin, int64_t end, at::ScalarType type) const {
  const at::Tensor out =
      scales_.new_empty({end - begin, width_}, scales_.is_cpu() ? at::kFloat : type);
  KernelsFor(out).FromNf4({end - begin, width_, Data<uint8_t>(codes_.slice(0, begin, end)),
                           Data(scales_.slice(0, begin, end)), NumbersOf(out)});
  return out.to(type);
}

int64_t Nf4Matrix::bytes() const {
  return codes_.defined() ? static_cast<int64_t>(codes_.nbytes() + scales_.nbytes()) : 0;
}

}  // namespace muster

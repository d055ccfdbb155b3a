#include <ATen/ATen.h>

#include <random>

#include "tests/device/checks.h"
#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/kernels/int8_matrix.h"
#include "worker/trainer/kernels/nf4.h"

namespace muster {
namespace {

at::Tensor Rounded(const at::Tensor& x) { return x.to(at::kBFloat16).to(at::kDouble); }

void CheckBf16Products() {
  std::mt19937 random(2);
  const auto size = [&](int most) { return static_cast<int64_t>(1 + random() % most); };
  std::vector<std::array<int64_t, 3>> shapes = {{1, 1, 1}, {5, 70, 9001}, {101, 1100, 33}};
  for (int i = 0; i < 10; ++i) shapes.push_back({size(120), size(150), size(1200)});
  for (const at::ScalarType stored : {at::kFloat, at::kBFloat16}) {
    std::vector<at::Tensor> actual;
    std::vector<at::Tensor> expected;
    for (const auto [m, n, k] : shapes) {
      for (const at::Tensor& a : {at::randn({m, k}), at::randn({k, m}).t()}) {
        for (const at::Tensor& b : {at::randn({k, n}, stored), at::randn({n, k}, stored).t()}) {
          at::Tensor sum = at::randn({m, n}, stored);
          expected.push_back((sum + Rounded(a).mm(Rounded(b))).flatten().div(std::sqrt(k)));
          AddProduct(sum, a, b, Precision::kBf16);
          actual.push_back(sum.flatten().to(at::kFloat).div(std::sqrt(k)));
        }
      }
    }
    ExpectClose(c10::str("products in bfloat16, of weights in ", stored), at::cat(actual),
                at::cat(expected), stored == at::kFloat ? 1e-5 : 0x1p-8);
  }
}

void CheckBf16Attention(int64_t head_width) {
  const Packing rows({0, 1, 600, 671}, at::kCPU);
  const std::vector<at::Tensor> in =
      at::randn({671, 4 * head_width})
          .div(2)
          .split_with_sizes({2 * head_width, head_width, head_width}, 1);
  const at::Tensor gradient = at::randn(in[0].sizes());
  const auto run = [&](Precision precision) {
    const PackedAttention attention{.queries = rows,
                                    .keys = rows,
                                    .heads = 2,
                                    .causal = true,
                                    .in = {in[0], in[1], in[2]},
                                    .precision = precision};
    const PackedAttention::Output out = attention.Forward();
    const auto [query, key, value] = attention.Backward(out, gradient, {});
    return std::array{out.mixed_te, query, key, value};
  };
  const auto actual = run(Precision::kBf16);
  const auto expected = run(Precision::kFp32);
  for (size_t i = 0; i < actual.size(); ++i)
    ExpectClose(i == 0 ? "attention in bfloat16" : "  a gradient", actual[i], expected[i], 2e-2);
}

// A run loses nothing if its Hadamard transform is integers up to 127, times a power of two.
void CheckExactInt8Product() {
  at::Tensor hadamard = at::ones({1, 1});
  while (hadamard.size(0) < 128)
    hadamard = at::kron(hadamard, at::tensor({1, 1, 1, -1}).view({2, 2}));
  const auto exact = [&](int64_t rows) {
    const at::Tensor x = at::randint(-127, 128, {rows, 3, 128}, at::kFloat);
    x.select(2, 5).fill_(-127);
    return x.mul(at::randint(-3, 3, {rows, 3, 1}, at::kFloat).exp2()).matmul(hadamard).flatten(1);
  };
  const at::Tensor matrix = exact(70);
  const at::Tensor x = exact(9);
  const at::Tensor out = at::empty({9, 70});
  Int8Matrix(matrix).MultiplyInto(out, x);
  ExpectClose("an exact product in int8", out, x.to(at::kDouble).mm(matrix.to(at::kDouble).t()),
              1e-6);
}

void CheckInt8Product(int64_t rows, int64_t outputs, int64_t inputs) {
  const at::Tensor matrix = at::randn({outputs, inputs});
  const at::Tensor x = at::randn({rows, inputs});
  const at::Tensor out = at::empty({rows, outputs});
  Int8Matrix(matrix).MultiplyInto(out, x);
  ExpectClose(c10::str("a product in int8 of ", x.sizes(), " and ", matrix.sizes()), out,
              x.mm(matrix.t()), 2e-2);
  x[0][inputs - 1] = NAN;
  Int8Matrix(matrix).MultiplyInto(out, x);
  Expect("  a NaN shows", out[0].isnan().all().item<bool>());
}

}  // namespace

void CheckNarrowCpuProducts() {
  CheckBf16Products();
  for (const int64_t head_width : {8, 72}) CheckBf16Attention(head_width);
  CheckExactInt8Product();
  CheckInt8Product(1, 1, 1);
  CheckInt8Product(9, 70, 300);
  CheckInt8Product(203, 130, 1030);
}

void CheckNf4(at::Device device) {
  // As QLoRA defines them: eight quantiles above zero and seven below, scaled to end at 1.
  const auto quantiles = [](int count) {
    return at::special_ndtri(at::linspace(0.9677083, 0.5, count + 1, at::kDouble)).slice(0, 0, -1);
  };
  const at::Tensor levels =
      at::cat({quantiles(8), -quantiles(7), at::zeros({1}, at::kDouble)}).div(quantiles(8)[0]);
  for (const int64_t width : {3, 128, 1101}) {
    const at::Tensor matrix = at::randn({9, width});
    matrix[4].zero_();
    std::vector<at::Tensor> blocks;
    for (const at::Tensor& block : matrix.to(at::kDouble).split(64, 1)) {
      const at::Tensor choices = block.abs().amax(1, true) * levels;
      blocks.push_back(
          choices.gather(1, (block.unsqueeze(2) - choices.unsqueeze(1)).abs().argmin(2)));
    }
    const Nf4Matrix held(matrix, device);
    const at::Tensor rows = held.Rows(2, 7, at::kFloat);
    ExpectClose(c10::str("NF4 of ", width, " columns"), rows, at::cat(blocks, 1).slice(0, 2, 7));
    Expect("  in bfloat16", held.Rows(2, 7, at::kBFloat16).equal(rows.to(at::kBFloat16)));
  }
}

}  // namespace muster

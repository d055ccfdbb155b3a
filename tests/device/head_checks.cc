#include <ATen/ATen.h>

#include <chrono>
#include <iostream>

#include "tests/device/checks.h"
#include "worker/trainer/kernels/sparse_gradient.h"
#include "worker/trainer/kernels/tokens.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

struct HeadCase {
  int64_t tokens, vocabulary, width;
  double smoothing = 0;
  at::ScalarType weights = at::kFloat;
};

void CheckSparseGradient(at::Device device, const HeadCase& of) {
  constexpr double kScale = 0.25;
  const auto random = [&](at::IntArrayRef shape, at::ScalarType type) {
    return at::randn(shape).add(0.5).to(device, type);
  };
  const auto wide = [](const at::Tensor& x) { return x.cpu().to(at::kDouble); };
  const at::Tensor labels = at::randint(of.vocabulary, {of.tokens}, at::kLong);
  const at::Tensor gradient = random({of.tokens, of.vocabulary}, at::kFloat).mul(5);
  // This label is so likely that its gradient is far below the threshold.
  gradient[0].fill_(0)[labels[0].item<int64_t>()].fill_(std::log(of.vocabulary) + 14);
  CrossEntropy(gradient, labels.to(device), kScale, of.smoothing);
  const double spread = kScale * of.smoothing / static_cast<double>(of.vocabulary);

  const at::Tensor shifted = wide(gradient.add(spread));
  const at::Tensor kept = shifted.gt(kScale * SparseGradient::kThreshold)
                              .logical_or(at::one_hot(labels, of.vocabulary));
  const at::Tensor dropped = shifted.where(kept.logical_not(), 0).clamp_min(0);
  const at::Tensor expected =
      shifted.where(kept, 0) + at::outer(dropped.sum(1), dropped.sum(0)) / dropped.sum() - spread;

  const SparseGradient sparse(gradient, kScale, spread);
  Expect(c10::str("a sparse gradient of ", gradient.sizes(), " keeps the labels and ",
                  sparse.CountKept() - of.tokens, " more"),
         sparse.CountKept() == kept.sum().item<int64_t>());
  const at::Tensor matrix = random({of.vocabulary, of.width}, of.weights);
  const at::Tensor hidden = random({of.tokens, of.width}, at::kFloat);
  ExpectClose("  times a matrix", sparse.Times(matrix), expected.mm(wide(matrix)), 2e-6);
  Expect("  a second time, to the same bits", sparse.Times(matrix).equal(sparse.Times(matrix)));
  const at::Tensor sum = random(matrix.sizes(), of.weights).mul(1e-7);
  const at::Tensor total = wide(sum) + expected.t().mm(wide(hidden));
  sparse.AddTransposedTimes(sum, hidden);
  // Row by row, since those with no kept entry are tiny beside the others.
  const at::Tensor sizes = wide(sum).abs().amax(1, true).clamp_min(spread);
  ExpectClose("  transposed", wide(sum) / sizes, total / sizes,
              of.weights == at::kFloat ? 1e-4 : 1e-2);
  gradient[of.tokens - 1][of.vocabulary - 1].fill_(NAN);
  Expect("  a NaN shows",
         SparseGradient(gradient, kScale, spread).Times(matrix).isnan().any().item<bool>());
}

double Milliseconds(at::Device device, const auto& work) {
  double least = HUGE_VAL;
  for (int i = 0; i < 3; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    Settle(device);
    least = std::min(least, (std::chrono::steady_clock::now() - start) /
                                std::chrono::duration<double, std::milli>(1));
  }
  return least;
}

}  // namespace

void CheckSparseGradients(at::Device device) {
  for (const HeadCase& each : std::vector<HeadCase>{{1, 70, 3},
                                                    {37, 2101, 21},
                                                    {5, 300, 600},
                                                    {70, 300, 70, 0.1},
                                                    {33, 129, 20, 0, at::kBFloat16}})
    CheckSparseGradient(device, each);
}

void TimeHead(at::Device device) {
  constexpr int64_t kTokens = 512;
  constexpr int64_t kVocabulary = 250112;
  const auto random = [&](int64_t rows, int64_t columns) {
    return at::rand({rows, columns}, device);
  };
  for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16}) {
    if (precision != Precision::kFp32 && !SupportsBf16(device)) continue;
    if (precision == Precision::kTf32 && device.is_cpu()) continue;
    const at::ScalarType type = OperandType(precision, device);
    const at::Tensor matrix = random(kVocabulary, 512).to(type);
    const at::Tensor hidden = random(kTokens, 512).to(type);
    at::Tensor sum = random(kVocabulary, 512);
    // As in a real softmax, some columns are kept far more often than others.
    const at::Tensor draws = random(kTokens, kVocabulary).div_(random(1, kVocabulary).pow_(3) * 4);
    const at::Tensor dense = draws.to(type);
    std::cout << std::array{"fp32", "bf16", "fp16", "tf32"}.at(static_cast<size_t>(precision))
              << ": dense "
              << Milliseconds(device,
                              [&] {
                                AddProduct(sum, dense.t(), hidden, precision);
                                Multiply(dense, matrix, precision);
                              })
              << " ms; sparse";
    for (const double share : {0.002, 0.01, 0.05, 0.1, 0.2}) {
      const at::Tensor gradient = draws.lt(share).to(type);
      std::cout << ", " << 100 * share << "% kept " << Milliseconds(device, [&] {
        const SparseGradient sparse(gradient, 1, 0);
        sparse.CountKept();
        sparse.AddTransposedTimes(sum, hidden);
        sparse.Times(matrix);
      });
    }
    std::cout << '\n' << std::flush;
  }
}

}  // namespace muster

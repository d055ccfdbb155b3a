#include <ATen/ATen.h>

#include "tests/device/checks.h"
#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/kernels/integer_sum.h"
#include "worker/trainer/kernels/reductions.h"

namespace muster {
namespace {

IntegerSum NewSum(at::IntArrayRef shape, float scale, at::Device device) {
  const auto options = at::device(device).dtype(at::kInt);
  return {at::zeros(shape, options), scale, at::zeros({kPeakSlots}, options)};
}

float PeakOf(const IntegerSum& sum) { return sum.peaks.cpu().max().view(at::kFloat).item<float>(); }

void CheckIntegers(at::Device device) {
  const at::Tensor terms = at::randn({3, 40'001});
  const IntegerSum sum = NewSum({terms.size(1)}, 0x1p20F, device);
  for (const at::Tensor& term : terms.unbind()) sum.Add(term.to(device));
  Expect("terms are rounded to the nearest integer, and added exactly",
         sum.sums.cpu().equal(terms.mul(0x1p20).round().to(at::kLong).sum(0).to(at::kInt)));
  Expect("the peak is the largest term", PeakOf(sum) == terms.abs().max().item<float>());
  terms[0][7] = NAN;
  sum.Add(terms[0].to(device));
  Expect("a term that is no number shows in the peak", !std::isfinite(PeakOf(sum)));

  for (const int64_t rows : {1, 77, 700}) {
    const at::Tensor a = at::randn({rows, 150});
    const at::Tensor b = at::randn({rows, 131});
    const IntegerSum product = NewSum({101, 131}, 0x1p20F, device);
    product.AddTransposedProduct(a.to(device).narrow(1, 20, 101), b.to(device));
    ExpectClose(c10::str("a product over ", rows, " rows, as integers"),
                product.sums.cpu().to(at::kDouble).div(0x1p20),
                a.narrow(1, 20, 101).t().to(at::kDouble).mm(b.to(at::kDouble)));
  }
}

// The gradients of the first sequence's queries and bias, after two layers.
std::array<at::Tensor, 2> FirstGradients(const std::vector<int64_t>& offsets, at::Device device,
                                         const at::Tensor& numbers, const at::Tensor& bias) {
  const Packing rows(offsets, device);
  const auto around_middle = [](const at::Tensor& x, int64_t length) {
    return x.narrow(-1, x.size(-1) / 2 + 1 - length, 2 * length - 1).contiguous();
  };
  const auto in = numbers.narrow(1, 0, rows.tokens()).contiguous().to(device).unbind();
  const PackedAttention attention{.queries = rows,
                                  .keys = rows,
                                  .in = {in[0], in[1], in[2]},
                                  .bias_ho = around_middle(bias, rows.longest).to(device),
                                  .same_in_any_batch = true};
  const at::Tensor of_bias = at::zeros({rows.sequences(), 1, 2 * rows.longest - 1}, device);
  attention.Backward(attention.Forward(), in[0], of_bias);
  const at::Tensor of_queries = attention.Backward(attention.Forward(), in[3], of_bias).query_te;
  return {of_queries.cpu().narrow(0, 0, offsets[1]), around_middle(of_bias.cpu()[0], offsets[1])};
}

}  // namespace

void CheckOrderlySums(at::Device device) {
  CheckIntegers(device);
  const at::Tensor parts = at::randn({5, 3, 300});
  Expect("parts are added in order",
         SumInOrder(parts.to(device), 1)
             .cpu()
             .equal(parts.select(1, 0) + parts.select(1, 1) + parts.select(1, 2)));

  const at::Tensor numbers = at::randn({4, 420, 8});
  const at::Tensor bias = at::randn({1, 2 * 420 - 1});
  for (const int64_t length : {40, 150}) {
    const auto alone = FirstGradients({0, length}, device, numbers, bias);
    const auto beside = FirstGradients({0, length, 420}, device, numbers, bias);
    Expect(
        c10::str("attention over ", length, " tokens has the same bits beside a longer sequence"),
        alone[0].equal(beside[0]) && alone[1].equal(beside[1]));
  }
}

}  // namespace muster

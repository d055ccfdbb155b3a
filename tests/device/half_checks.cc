#include <ATen/ATen.h>

#include "tests/device/checks.h"
#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/norm.h"
#include "worker/trainer/kernels/rotation.h"
#include "worker/trainer/kernels/tokens.h"

namespace muster {
namespace {

struct FlashCase {
  const char* name;
  std::vector<int64_t> queries;  // Empty unless it is cross attention.
  int64_t head_width = 64;
  int64_t key_heads = 4;
  bool causal = true;
  int64_t window = INT64_MAX;
};

const std::vector<FlashCase> kFlashCases = {
    {.name = "causal"},
    {.name = "in both directions", .head_width = 8, .causal = false},
    {.name = "across", .queries = {0, 1, 40, 300}, .causal = false},
    {.name = "with grouped keys", .head_width = 128, .key_heads = 2},
    {.name = "with wide heads", .head_width = 256, .key_heads = 1},
    {.name = "in a window of 2", .head_width = 40, .window = 2},
    {.name = "in a window of 150", .key_heads = 1, .window = 150}};

class HalfChecks {
 public:
  HalfChecks(at::Device device, at::ScalarType type) : device_(device), type_(type) {}

  void Rows(int64_t width) const {
    const Packing rows({0, 2, 9}, device_);
    const Dropout dropout{0.3, Upload(std::vector<int64_t>{1, 2}, device_), &rows};
    const at::Tensor x = Random({9, width});
    const at::Tensor y = Random({9, width});
    const at::Tensor z = Random({9, width});
    const at::Tensor rotation = Random({2, 9, 1, width / 4}).to(at::kFloat);
    const auto check = [&](const char* name, const auto& run) {
      const auto in = [&](at::ScalarType type) {
        return run([&](const at::Tensor& of) { return of.to(type, false, /*copy=*/true); }, type);
      };
      Expect(c10::str(name, " of ", width, " in ", type_, " is fp32's, rounded"),
             in(type_).equal(in(at::kFloat).to(type_)));
    };
    check("dropout", [&](auto, auto type) { return dropout.Of(x.to(at::kFloat), type); });
    check("a residual", [&](auto copy, auto) { return dropout.InPlace(copy(x), copy(y)); });
    check("a norm", [&](auto, auto type) {
      return Normalization{x.to(at::kFloat), y[0].to(at::kFloat)}.Forward(0.1, type);
    });
    check("a gate", [&](auto copy, auto) {
      const GatedActivation gate{Activation::kSilu, copy(x), copy(y), dropout};
      const at::Tensor out = gate.Forward();
      gate.Backward(copy(z));
      return at::stack({out, gate.x_tf, gate.gate_tf});
    });
    check("a rotation", [&](auto copy, auto) { return Rotate(copy(x), rotation, 0.3); });
    check("a loss", [&](auto copy, auto type) {
      const at::Tensor logits = copy(x).narrow(1, 0, width - 3);
      const at::Tensor loss = CrossEntropy(logits, Upload(at::arange(9), device_), 2, 0.1);
      return at::cat({logits, loss.to(type).unsqueeze(1)}, 1);
    });
  }

  void Products(Precision precision) const {
    const at::Tensor a = Random({70, 301});
    const at::Tensor b = Random({45, 301}).t();
    const at::Tensor expected = a.cpu().to(at::kDouble).mm(b.cpu().to(at::kDouble)).mul(2);
    for (const at::ScalarType type : {at::kFloat, type_}) {
      at::Tensor sum = Multiply(a, b, precision, type);
      AddProduct(sum, a, b, precision);
      ExpectClose(c10::str("products of ", type_, " into ", type), sum, expected,
                  type == at::kFloat ? 1e-5 : 1e-2);
    }
  }

  void Flash(const FlashCase& of) const {
    const Packing keys({0, 1, 600, 671}, device_);
    const Packing queries(of.queries.empty() ? keys.offsets : of.queries, device_);
    const QueryKeyValue in{Random({queries.tokens(), 4 * of.head_width}).div(4),
                           Random({keys.tokens(), of.key_heads * of.head_width}),
                           Random({keys.tokens(), of.key_heads * of.head_width})};
    const at::Tensor gradient = Random(in.query_te.sizes());
    const auto run = [&](at::ScalarType type) {
      const PackedAttention attention{
          queries,
          keys,
          4,
          of.causal,
          of.window,
          {},
          {in.query_te.to(type), in.key_te.to(type), in.value_te.to(type)},
          {},
          0,
          type == at::kFloat ? Precision::kFp32 : Precision::kBf16};
      TORCH_INTERNAL_ASSERT(attention.TypeFor(device_, of.head_width) == type);
      const PackedAttention::Output out = attention.Forward();
      const auto [query, key, value] = attention.Backward(out, gradient.to(type), {});
      return std::array{out.mixed_te, query, key, value};
    };
    const auto actual = run(type_);
    const auto again = run(type_);
    const auto expected = run(at::kFloat);
    const std::array<std::string, 4> names = {c10::str("FlashAttention ", of.name),
                                              "  its queries' gradient", "  its keys' gradient",
                                              "  its values' gradient"};
    for (size_t i = 0; i < names.size(); ++i)
      ExpectClose(names[i], actual[i], expected[i].cpu(), 2e-2);
    Expect("  a second run gives the same bits", std::ranges::equal(actual, again, at::equal));
  }

 private:
  at::Tensor Random(at::IntArrayRef shape) const { return at::randn(shape).to(device_, type_); }

  at::Device device_;
  at::ScalarType type_;
};

}  // namespace

void CheckHalfKernels(at::Device device, Precision precision) {
  const HalfChecks checks(device, precision == Precision::kBf16 ? at::kBFloat16 : at::kHalf);
  // The rows of the first are aligned, and longer than one warp takes.
  for (const int64_t width : {1104, 28}) checks.Rows(width);
  if (device.is_cpu()) return;
  checks.Products(precision);
  if (precision != Precision::kBf16) return;
  for (const FlashCase& each : kFlashCases) checks.Flash(each);
}

}  // namespace muster

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <random>

#include "tests/device/checks.h"
#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/kernels/adamw.h"
#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/int8_blocks.h"
#include "worker/trainer/kernels/norm.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/kernels/rotation.h"
#include "worker/trainer/kernels/tokens.h"
#include "worker/trainer/optim/optimizer.h"

namespace muster {
namespace {

// No size is a multiple of a vector, a warp or a tile, and one sequence is longer than a tile.
const std::vector<int64_t> kLong = {0, 1, 72, 90};
const std::vector<int64_t> kShort = {0, 5, 6, 41};
const std::vector<int64_t> kKeys = {-3, 0, 77};
constexpr double kRate = 0.3;

// Its longest is more than a tile on every processor, and several parts on a GPU.
const std::vector<int64_t> kVeryLong = {0, 64, 593, 596};

struct AttentionCase {
  const char* name;
  std::vector<int64_t> queries;  // Empty unless it is cross attention.
  std::vector<int64_t> keys = kLong;
  int64_t heads = 2;
  int64_t key_heads = 2;
  int64_t head_width = 8;
  bool causal = false;
  int64_t window = INT64_MAX;
  double mean_bias = 0;
  double score_cap = 0;  // With one there is no bias.
};

const std::vector<AttentionCase> kAttentionCases = {
    {.name = "attention", .head_width = 64},
    {.name = "causal attention", .head_width = 5, .causal = true},
    {.name = "cross attention", .queries = kShort, .head_width = 70},
    {.name = "attention with wide heads", .heads = 1, .key_heads = 1, .head_width = 260},
    {.name = "attention with grouped keys", .heads = 6, .causal = true},
    {.name = "attention with scores past e^x's range", .mean_bias = -100},
    {.name = "long attention", .keys = kVeryLong, .heads = 1, .key_heads = 1},
    {.name = "long causal attention", .keys = kVeryLong, .key_heads = 1, .causal = true},
    {.name = "attention to long keys", .queries = kLong, .keys = kVeryLong, .key_heads = 1},
    {.name = "attention from long queries", .queries = kVeryLong, .keys = kShort},
    {.name = "capped attention", .head_width = 40, .score_cap = 1.5},
    {.name = "capped attention in a window", .causal = true, .window = 9, .score_cap = 50},
    {.name = "a window of 2", .keys = kVeryLong, .causal = true, .window = 2},
    {.name = "a window of 150", .keys = kVeryLong, .key_heads = 1, .causal = true, .window = 150}};

at::Tensor Leaf(const at::Tensor& x) { return x.cpu().to(at::kDouble).requires_grad_(); }

at::Tensor SlowMask(size_t sequence, at::IntArrayRef shape) {
  at::Tensor mask = at::empty(shape, at::kDouble);
  const uint64_t key = HashWords({static_cast<uint64_t>(kKeys[sequence]), 5, 1});
  for (int64_t i = 0; i < mask.numel(); ++i)
    mask.data_ptr<double>()[i] = HashIndex(key, i) < kRate * 0x1p32 ? 0 : 1 / (1 - kRate);
  return mask;
}

class KernelChecks {
 public:
  explicit KernelChecks(at::Device device) : device_(device), long_(kLong, device) {}

  void Products() const {
    std::mt19937 random(1);
    const auto size = [&](int most) { return static_cast<int64_t>(1 + random() % most); };
    std::vector<std::array<int64_t, 3>> shapes = {
        {1, 1, 1}, {5, 70, 9001}, {4200, 3, 40}, {9, 4300, 300}};
    for (int i = 0; i < 20; ++i) shapes.push_back({size(80), size(150), size(600)});
    std::vector<at::Tensor> actual;
    std::vector<at::Tensor> expected;
    for (const auto [m, n, k] : shapes) {
      for (const at::Tensor& a : {Random({m, k}), Random({k, m}).t()}) {
        for (const at::Tensor& b : {Random({k, n}), Random({n, k}).t()}) {
          at::Tensor sum = Multiply(a, b, Precision::kFp32);
          AddProduct(sum, a, b, Precision::kFp32);
          actual.push_back(sum.flatten().div(std::sqrt(k)));
          expected.push_back(Leaf(a).mm(Leaf(b)).flatten().mul(2 / std::sqrt(k)));
        }
      }
    }
    ExpectClose("products", at::cat(actual), at::cat(expected));
  }

  void Drops() const {
    const at::Tensor x = Random({90, 37});
    const at::Tensor residual = Random({90, 37});
    const at::Tensor dropped = Leaf(x) * RowMasks(37);
    ExpectClose("dropout", DropoutOf(long_).Of(x), dropped);
    ExpectClose("dropout with a residual", DropoutOf(long_).InPlace(x, residual),
                dropped + Leaf(residual));
  }

  void Norms(bool centres) const {
    Normalization norm{Random({35, 300}).add(3), Random({300}),
                       centres ? Random({300}) : at::Tensor()};
    const at::Tensor x = Leaf(norm.x_td);
    const at::Tensor weight = Leaf(norm.weight_d);
    const at::Tensor out = centres ? at::layer_norm(x, {300}, weight, Leaf(norm.bias_d), 0.1)
                                   : x * (x.square().mean(1, true) + 0.1).rsqrt() * weight;
    ExpectClose(centres ? "LayerNorm" : "RMSNorm", norm.Forward(0.1), out);
    const at::Tensor gradient = BackFrom(out);
    const at::Tensor x_gradient = at::ones_like(norm.x_td);
    const at::Tensor weight_gradient = at::ones_like(norm.weight_d);
    norm.Backward(gradient, x_gradient, weight_gradient);
    ExpectClose("  its input's gradient", x_gradient, x.grad() + 1);
    ExpectClose("  its weight's gradient", weight_gradient, weight.grad() + 1);
  }

  void Activations(Activation kind, bool gated) const {
    const std::vector<at::Tensor> halves = Random({90, 74}).chunk(2, 1);
    const GatedActivation fast{kind, halves[0].mul_(4), gated ? halves[1] : at::Tensor(),
                               DropoutOf(long_)};
    fast.x_tf[0].narrow(0, 0, 2).copy_(at::tensor({-40.0F, 40.0F}));
    const at::Tensor x = Leaf(fast.x_tf);
    const at::Tensor gate = Leaf(gated ? fast.gate_tf : at::ones({1}));
    const at::Tensor activated = kind == Activation::kRelu ? x.relu()
                                 : kind == Activation::kSilu
                                     ? at::silu(x)
                                     : at::gelu(x, kind == Activation::kGelu ? "none" : "tanh");
    const at::Tensor out = activated * gate * RowMasks(37);
    ExpectClose(c10::str("activation ", static_cast<int>(kind), gated ? ", gated" : ""),
                fast.Forward(), out, 1e-6);
    fast.Backward(BackFrom(out));
    ExpectClose("  its input's gradient", fast.x_tf, x.grad());
    if (gated) ExpectClose("  its gate's gradient", fast.gate_tf, gate.grad());
  }

  void Rotations(int64_t half) const {
    const at::Tensor x = Random({9, 8 * half}).narrow(1, 2 * half, 6 * half);
    const at::Tensor rotation = Random({2, 9, 1, half});
    const at::Tensor in = Leaf(x);
    const auto pairs = in.view({9, 3, 2, half}).unbind(2);
    const at::Tensor out = at::view_as_real(at::complex(pairs[0], pairs[1]) *
                                            at::complex(Leaf(rotation)[0], Leaf(rotation)[1]) * 0.3)
                               .mT()
                               .flatten(1);
    ExpectClose("a rotation", Rotate(x, rotation, 0.3), out);
    const at::Tensor gradient = BackFrom(out);
    ExpectClose("  its gradient", Rotate(gradient, rotation, 0.3, /*backwards=*/true), in.grad());
  }

  void Attention(const AttentionCase& of) const {
    const bool cross = !of.queries.empty();
    const bool biased = !cross && of.score_cap == 0;
    const Packing keys(of.keys, device_);
    const Packing queries(cross ? of.queries : of.keys, device_);
    const auto random = [&](const Packing& rows, int64_t heads) {
      // Each is a part of longer rows, as it is when one product gives several.
      return Random({rows.tokens(), (2 * heads + 1) * of.head_width})
          .narrow(1, of.head_width, heads * of.head_width);
    };
    const PackedAttention fast{
        queries,
        keys,
        of.heads,
        of.causal,
        of.window,
        DropoutOf(queries),
        {random(queries, of.heads).div_(3), random(keys, of.key_heads), random(keys, of.key_heads)},
        biased ? Random({of.heads, 2 * keys.longest - 1}).add(of.mean_bias) : at::Tensor(),
        of.score_cap};
    const QueryKeyValue in{Leaf(fast.in.query_te), Leaf(fast.in.key_te), Leaf(fast.in.value_te)};
    const at::Tensor bias = biased ? Leaf(fast.bias_ho) : at::Tensor();
    std::vector<at::Tensor> outs;
    for (size_t i = 0; i < kKeys.size(); ++i) {
      const auto heads = [&](const at::Tensor& x, const Packing& rows) {
        return x.slice(0, rows.offsets[i], rows.offsets[i + 1])
            .unflatten(1, {-1, of.head_width})
            .repeat_interleave(of.heads * of.head_width / x.size(1), 1)
            .transpose(0, 1);
      };
      at::Tensor scores = heads(in.query_te, queries).bmm(heads(in.key_te, keys).mT());
      const at::Tensor offset =
          at::arange(scores.size(2)) - at::arange(scores.size(1)).unsqueeze(1);
      if (of.score_cap > 0) scores = scores.div(of.score_cap).tanh() * of.score_cap;
      if (biased)
        scores = scores + bias.index_select(1, offset.flatten() + keys.longest - 1).view_as(scores);
      if (of.causal) scores = scores.masked_fill(offset.gt(0) | offset.le(-of.window), -INFINITY);
      const at::Tensor weights = scores.softmax(2) * SlowMask(i, scores.sizes());
      outs.push_back(weights.bmm(heads(in.value_te, keys)).transpose(0, 1).flatten(1));
    }
    const at::Tensor expected = at::cat(outs);
    const PackedAttention::Output out = fast.Forward();
    ExpectClose(of.name, out.mixed_te, expected);
    const at::Tensor bias_gradient =
        biased ? out.mixed_te.new_ones({3, of.heads, bias.size(1)}) : at::Tensor();
    const QueryKeyValue gradient = fast.Backward(out, BackFrom(expected), bias_gradient);
    ExpectClose("  its queries' gradient", gradient.query_te, in.query_te.grad());
    ExpectClose("  its keys' gradient", gradient.key_te, in.key_te.grad());
    ExpectClose("  its values' gradient", gradient.value_te, in.value_te.grad());
    if (biased) ExpectClose("  its bias's gradient", bias_gradient.sum(0), bias.grad() + 3);
  }

  void ListedAttention() const {
    const QueryKeyValue in{Random({3, 70}).div(3), Random({50, 70}), Random({50, 70})};
    const at::Tensor bias = Random({2, 40});
    const at::Tensor listed = at::randint(50, {3, 40}, at::kLong);
    listed[1].slice(0, 7).fill_(-1);
    const auto rows = [&](const at::Tensor& x) {
      return Leaf(x).index_select(0, listed.flatten().clamp_min(0)).view({3, 40, 2, 35});
    };
    const at::Tensor scores =
        at::einsum("rhe,rnhe->rhn", {Leaf(in.query_te).view({3, 2, 35}), rows(in.key_te)});
    const auto mixed = [&](const at::Tensor& x) {
      const at::Tensor weights = x.masked_fill(listed.lt(0).unsqueeze(1), -INFINITY).softmax(2);
      return at::einsum("rhn,rnhe->rhe", {weights, rows(in.value_te)}).flatten(1);
    };
    ExpectClose("attention to listed rows", AttendToListed(in, 2, listed.to(device_), bias),
                mixed(scores + Leaf(bias)));
    ExpectClose("  with a cap", AttendToListed(in, 2, listed.to(device_), {}, 2),
                mixed(scores.div(2).tanh() * 2));
  }

  void Tokens(int64_t vocabulary) const {
    const at::Tensor logits = Random({5, vocabulary}).mul(5).sub(200);
    const at::Tensor labels = at::randint(vocabulary, {5}, at::kLong);
    const at::Tensor x = Leaf(logits);
    const auto [best, tokens] = x.log_softmax(1).topk(4);
    const Choices choices = LikeliestTokens(logits, 4);
    ExpectClose("the likeliest tokens", choices.log_probabilities, best);
    Expect("  their ids", choices.tokens.equal(tokens));
    const at::Tensor loss = -x.log_softmax(1).gather(1, labels.unsqueeze(1)).squeeze(1);
    loss.sum().mul(0.5).backward();
    ExpectClose("cross-entropy", CrossEntropy(logits, labels.to(device_), 0), loss);
    ExpectClose("  with a gradient", CrossEntropy(logits, labels.to(device_), 0.5), loss);
    ExpectClose("  that gradient", logits, x.grad());
    const at::Tensor smoothed = x.detach().to(logits.options(), false, /*copy=*/true);
    const at::Tensor y = Leaf(smoothed);
    at::cross_entropy_loss(y, labels, {}, at::Reduction::Sum, -100, 0.2).mul(0.5).backward();
    ExpectClose("  with smoothed labels", CrossEntropy(smoothed, labels.to(device_), 0.5, 0.2),
                loss);
    ExpectClose("  their gradient", smoothed, y.grad());
    logits[0][vocabulary / 2] = NAN;
    Expect("  a NaN shows", CrossEntropy(logits, labels.to(device_), 0)[0].isnan().item<bool>());
  }

  void Rows() const {
    const at::Tensor table = Random({300, 270});
    const at::Tensor ids = at::randint(6, {40}, at::kLong).mul(59);
    const at::Tensor rows = Random({40, 270});
    const at::Tensor expected = Leaf(table).index_add(0, ids, Leaf(rows));
    AddRows(table, ids.to(device_), rows);
    ExpectClose("adding rows", table, expected);
  }

  void AdamW(double weight_decay) const {
    const at::Tensor live = at::rand({50}).lt(0.5).to(device_);
    const at::Tensor zeros = Random({3, 50, 37}).zero_();
    const AdamWTensors fast{Random({50, 37}), zeros[0], zeros[1], zeros[2], live};
    const at::Tensor weight = Leaf(fast.weight).detach();
    const at::Tensor mean = at::zeros_like(weight);
    const at::Tensor square = at::zeros_like(weight);
    for (int64_t step = 1; step <= 3; ++step) {
      const at::Tensor gradient =
          Leaf(fast.gradient.add_(Random({50, 37}) * live.unsqueeze(1))).detach() / 2;
      AdamWUpdate(fast, {.step = step,
                         .learning_rate = 0.1,
                         .weight_decay = weight_decay,
                         .gradient_scale = 0.5});
      mean.lerp_(gradient, 0.1);
      square.lerp_(gradient.square(), 0.001);
      const at::Tensor spread = (square / (1 - std::pow(0.999, step))).sqrt() + 1e-8;
      weight.mul_(1 - 0.1 * weight_decay).sub_(mean / (1 - std::pow(0.9, step)) / spread, 0.1);
    }
    ExpectClose("AdamW", fast.weight, weight);
    Expect("  it zeroes the gradient", !fast.gradient.any().item<bool>());
  }

  // Updates of 1e-4, to weights whose neighbours in bfloat16 are 4e-3 and more away.
  void SmallUpdates(Rounding rounding) const {
    const at::Tensor zeros = Random({4, 8, 300}).zero_().to(at::kBFloat16);
    const AdamWTensors fast{zeros[0].add(1.5), zeros[0], zeros[1], zeros[2], {}, zeros[3]};
    at::Tensor counts;
    for (int64_t step = 1; step <= 100; ++step) {
      fast.gradient.fill_(0.25);
      counts = AdamWUpdate(fast, {.step = step,
                                  .learning_rate = 1e-4,
                                  .beta2 = 0.95,
                                  .rounding = rounding,
                                  .rounding_key = static_cast<uint64_t>(step)});
    }
    const at::Tensor moved = 1.5 - Leaf(fast.weight) - Leaf(fast.carry);
    const bool loses = rounding == Rounding::kNearest;
    ExpectClose(c10::str("small updates in bfloat16, with rounding ", static_cast<int>(rounding)),
                (rounding == Rounding::kStochastic ? moved.mean() : moved).add(0.01),
                at::full_like(rounding == Rounding::kStochastic ? moved.mean() : moved,
                              loses ? 0.01 : 0.02),
                0.05);
    Expect(
        "  the count of those lost",
        counts.cpu().to(at::kLong).equal(at::tensor(std::vector<int64_t>{2400, loses ? 2400 : 0})));
  }

  // Replicas on different processors must stay identical, so these match the CPU's to the bit.
  void Updates(const std::vector<int64_t>& shape) const {
    const auto run = [&](bool adafactor, at::ScalarType type, at::Device device) {
      at::manual_seed(2);
      Parameters parameters;
      const Parameters::Handle handle = parameters.Declare({"weight", shape});
      parameters.Allocate(device, /*with_gradients=*/true, type);
      handle.Weight().copy_(at::randn(shape));
      const auto optimizer = adafactor
                                 ? MakeAdafactor(parameters)
                                 : MakeAdamW(parameters, {.rounding = Rounding::kCompensated});
      for (int64_t step = 1; step <= 3; ++step) {
        handle.Gradient().add_(at::randn(shape).mul(step).to(device, type))[step].zero_();
        const Update update{step, [](ParameterGroup) { return 0.1; }, 0.2, 0.5};
        optimizer->Prepare(update, std::nullopt);
        optimizer->Step(update);
      }
      return handle.Weight().cpu();
    };
    for (const auto& [name, adafactor, type] :
         {std::tuple("Adafactor", true, at::kFloat), std::tuple("AdamW", false, at::kFloat),
          std::tuple("AdamW in bf16", false, at::kBFloat16)}) {
      Expect(c10::str(name, " gives the CPU's bits"),
             run(adafactor, type, device_).equal(OnPlainCpu([&] {
               return run(adafactor, type, at::kCPU);
             })));
    }
  }

  void Int8() const {
    constexpr int64_t kSize = 3 * kInt8Block - 5;
    const at::Tensor x = Random({kSize}).mul(at::logspace(-6, 3, kSize).to(device_));
    x[7] = 0;
    std::vector<at::Tensor> draws(40);
    for (uint64_t key = 0; key < draws.size(); ++key) draws[key] = ToInt8Blocks(x, 4, key);
    Expect("int8 blocks are the CPU's",
           draws[0].cpu().equal(OnPlainCpu([&] { return ToInt8Blocks(x.cpu(), 4, 0); })));
    const at::Tensor steps = at::constant_pad_nd(x.cpu(), {0, 5})
                                 .view({3, -1})
                                 .abs()
                                 .amax(1)
                                 .div(127)
                                 .repeat_interleave(kInt8Block)
                                 .narrow(0, 0, kSize);
    const auto errors_of_mean = [&](int64_t count) {
      const at::Tensor sum = SumOfInt8Blocks(at::stack(draws).narrow(0, 0, count), kSize).cpu();
      return sum.div(count).sub(x.cpu()).div(steps);
    };
    Expect("  each is within a step, and a zero stays",
           errors_of_mean(1).abs().max().item<float>() <= 1 &&
               errors_of_mean(40)[7].item<float>() == 0);
    // To the nearest, the spread would stay at 0.29 however many were averaged.
    Expect("  errors average out", errors_of_mean(40).square().mean().sqrt().item<float>() < 0.08);
    for (const float odd : {NAN, INFINITY}) {
      x[300] = odd;
      const at::Tensor back = SumOfInt8Blocks(ToInt8Blocks(x, 3, 0).unsqueeze(0), kSize).cpu();
      Expect(c10::str("  ", odd, " shows"),
             !back[300].isfinite().item<bool>() && back[0].isfinite().item<bool>());
    }
  }

  void Checksums() const {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      const at::Tensor x = Random({kChecksumBlock + 1001}).to(type);
      Expect(c10::str("a fingerprint of ", type, " is the CPU's"),
             Fingerprint(x) == OnPlainCpu([&] { return Fingerprint(x.cpu()); }));
    }
  }

 private:
  // The emulator may be standing in for a device.
  template <typename Work>
  static std::invoke_result_t<Work> OnPlainCpu(const Work& work) {
    const at::Tensor on_host = at::empty({0});
    const KernelBackend& before = KernelsFor(on_host);
    ChooseHostKernels(CpuBackends().back());
    const auto restore = c10::make_scope_exit([&] { ChooseHostKernels(&before); });
    return work();
  }

  at::Tensor Random(at::IntArrayRef shape) const { return at::randn(shape).to(device_); }
  Dropout DropoutOf(const Packing& rows) const {
    return {kRate, Upload(kKeys, device_), &rows, 5, 1};
  }

  at::Tensor RowMasks(int64_t width) const {
    std::vector<at::Tensor> masks(long_.sequences());
    for (int i = 0; i < long_.sequences(); ++i) masks[i] = SlowMask(i, {long_.Length(i), width});
    return at::cat(masks);
  }

  // Returns the random gradient that it sent back.
  at::Tensor BackFrom(const at::Tensor& out) const {
    at::Tensor gradient = Random(out.sizes());
    out.backward(gradient.cpu().to(at::kDouble));
    return gradient;
  }

  at::Device device_;
  Packing long_;
};

}  // namespace

void CheckKernels(at::Device device) {
  at::manual_seed(1);
  const KernelChecks checks(device);
  checks.Products();
  checks.Drops();
  for (const bool centres : {false, true}) checks.Norms(centres);
  for (const Activation kind :
       {Activation::kRelu, Activation::kGelu, Activation::kGeluTanh, Activation::kSilu}) {
    for (const bool gated : {false, true}) checks.Activations(kind, gated);
  }
  for (const int64_t half : {3, 64}) checks.Rotations(half);
  for (const AttentionCase& each : kAttentionCases) checks.Attention(each);
  checks.ListedAttention();
  for (const int64_t vocabulary : {7, 5003}) checks.Tokens(vocabulary);
  checks.Rows();
  for (const double weight_decay : {0.0, 0.5}) checks.AdamW(weight_decay);
  for (const Rounding rounding :
       {Rounding::kNearest, Rounding::kStochastic, Rounding::kCompensated})
    checks.SmallUpdates(rounding);
  checks.Updates({600, 37});
  checks.Updates({5, 1100});
  checks.Updates({37});
  checks.Int8();
  CheckOrderlySums(device);
  checks.Checksums();
  CheckSparseGradients(device);
  CheckNf4(device);
}

}  // namespace muster

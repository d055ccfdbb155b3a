#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>

#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>
#ifdef MUSTER_CUDA
#include <c10/cuda/CUDAFunctions.h>
#endif

#include "tests/device/checks.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/layers/decoder.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/parallel/gradient_sum.h"

namespace muster {
namespace {

using Texts =
    std::vector<std::vector<int32_t>>;  // A source, its target, the next source, and so on.

// If it `applies`, anything in `work` that makes the host wait for a GPU throws.
auto WithNoWaiting([[maybe_unused]] bool applies, const auto& work) {
#ifdef MUSTER_CUDA
  using c10::cuda::SyncDebugMode;
  if (applies) c10::cuda::warning_state().set_sync_debug_mode(SyncDebugMode::L_ERROR);
  const auto end = c10::make_scope_exit(
      [] { c10::cuda::warning_state().set_sync_debug_mode(SyncDebugMode::L_DISABLED); });
#endif
  return work();
}

// Shaped like mT5 or Llama. It is made by hand, since the families need more than PyTorch to build.
TransformerSpec SpecOf(bool llama, const std::array<int64_t, 7>& sizes, double llama_deviation) {
  const auto [vocabulary, width, heads, key_heads, head_width, features, layers] = sizes;
  const auto weight = [&](int64_t fan_in, bool in_feed_forward = false) {
    return WeightSpec{"", llama ? llama_deviation : 1 / std::sqrt(fan_in),
                      in_feed_forward && !llama};
  };
  const AttentionSpec attention{.norms = {NormSpec{}},
                                .heads = heads,
                                .key_heads = llama ? key_heads : heads,
                                .head_width = head_width,
                                .query_scale = llama ? 1 / std::sqrt(head_width) : 1,
                                .query = weight(width * head_width),
                                .key = weight(width),
                                .value = weight(width),
                                .output = weight(heads * head_width)};
  const FeedForwardSpec feed_forward{
      .norms = {NormSpec{}},
      .features = features,
      .activation = llama ? Activation::kSilu : Activation::kGeluTanh,
      .in = weight(width, true),
      .gate = weight(width, true),
      .out = weight(features, true)};
  TransformerSpec spec{
      .width = width,
      .vocabulary = {.size = vocabulary, .embedding = weight(1), .head = weight(width)},
      .decoder = {.final_norm = NormSpec{}}};
  spec.decoder.layers.assign(layers, {.attention = attention, .feed_forward = feed_forward});
  if (llama) {
    spec.decoder.rotaries = {RotarySpec{}};
    return spec;
  }
  spec.decoder.position_bias = PositionBiasSpec{weight(width)};
  spec.encoder = spec.decoder;
  for (LayerSpec& layer : spec.decoder.layers) layer.cross_attention = attention;
  return spec;
}

// Makes an encoder and a decoder like BART's, and a decoder alone like Gemma's.
void Vary(TransformerSpec& spec) {
  spec.vocabulary.tied = true;
  spec.vocabulary.embedding = spec.vocabulary.head;
  spec.vocabulary.embedding_scale = 3;
  if (!spec.encoder) {
    const NormSpec norm{.initial_weight = 0, .kind = NormSpec::Kind::kRmsPlusOne};
    spec.vocabulary.logit_cap = 4;
    for (LayerSpec& layer : spec.decoder.layers) {
      layer.attention.norms = layer.feed_forward.norms = {norm, norm};
      layer.attention.query_norm = layer.attention.key_norm = norm;
      layer.attention.score_cap = 2;
    }
    return;
  }
  const NormSpec norm{.kind = NormSpec::Kind::kLayer};
  spec.vocabulary.logit_bias = "bias";
  spec.encoder->positions = {.kind = AbsolutePositionsSpec::Kind::kMarianSinusoids};
  spec.decoder.positions = {.first = 2, .table = spec.vocabulary.head, .rows = 16};
  spec.decoder.embedding_norm = norm;
  for (LayerSpec& layer : spec.decoder.layers) {
    layer.attention.norms = layer.feed_forward.norms = {.after = norm};
    layer.attention.value.biased = layer.feed_forward.out.biased = true;
  }
}

// The trainer's step, with no job around it.
class Trainee {
 public:
  Trainee(const TransformerSpec& spec, const GroupOptions& world, Setup setup)
      : place_(std::make_shared<RankPlace>(MeshCoordinate{setup.layout, world.rank, world.size})),
        model_(std::make_unique<Model>(spec, *place_->MakeOperations(setup.precision))),
        loss_scale_(setup.precision == Precision::kFp16 ? 256 : 1) {
    std::vector<int64_t> cuts(setup.layout.pipeline + 1);
    for (int i = 0; i < setup.layout.pipeline; ++i)
      cuts[i + 1] = model_->AllSublayers().Part(i, setup.layout.pipeline).end;
    place_->Divide(*model_, cuts);
    model_->parameters.Allocate(world.device, true, setup.pure ? at::kBFloat16 : at::kFloat);
    model_->parameters.InitializeRandomly(1);
    optimizer_ = MakeAdamW(model_->parameters,
                           {.rounding = setup.pure ? Rounding::kCompensated : Rounding::kNearest},
                           setup.layout.host_optimizer);
    place_->Connect(world);
  }

  const Model& model() const { return *model_; }

  // Returns the loss and the gradient's norm.
  std::array<double, 2> Step(const Texts& texts, double rate) {
    ++step_;
    std::vector<int64_t> used = {0};
    double targets = 0;
    for (size_t i = 0; i < texts.size(); ++i) {
      used.insert(used.end(), texts[i].begin(), texts[i].end());
      targets += static_cast<double>(i % 2 * texts[i].size());
    }
    std::ranges::sort(used);
    used.erase(std::ranges::unique(used).begin(), used.end());
    const MeshCoordinate& coordinate = place_->coordinate();
    GradientSum sum(*place_, *model_, used, GradientFormat::kFp32, 0);
    const std::vector<Batch> batches = OwnBatches(texts);
    const auto alone = coordinate.ranks == 1 && !coordinate.layout.host_optimizer;
    const at::Tensor loss = WithNoWaiting(alone, [&] {
      return RunBatches(*model_, coordinate, batches, {loss_scale_ / targets},
                        [&](int64_t sublayer, bool last) { sum.Advance(sublayer, last); });
    });
    sum.Finish();
    std::array<double, 2> totals{};
    for (const auto& row : place_->mesh().world().AllGather(
             {coordinate.Leads() ? loss.item<double>() : 0, sum.ShareOfSquaredNorm()}))
      totals = {totals[0] + row[0], totals[1] + row[1]};
    const double norm = std::sqrt(totals[1]) / loss_scale_;
    WithNoWaiting(alone, [&] {
      optimizer_->Step({step_, [&](ParameterGroup) { return rate; }, 0,
                        ClippingFactor(norm, 1) / loss_scale_, sum.used_rows()});
    });
    place_->NoteUpdate();
    return {totals[0] / targets, norm};
  }

 private:
  // Replicas take examples in turn, up to train.micro_batch_tokens' default at once.
  std::vector<Batch> OwnBatches(const Texts& texts) const {
    const MeshCoordinate& coordinate = place_->coordinate();
    std::vector<std::vector<TokenizedExample>> lists;
    size_t room = 0;
    for (size_t next = size_t{2} * coordinate.replica(); next < texts.size();
         next += size_t{2} * coordinate.replicas()) {
      const size_t tokens = texts[next].size() + texts[next + 1].size();
      if (tokens > room) {
        lists.emplace_back();
        room = 4096;
      }
      room -= tokens;
      lists.back().push_back({texts[next], texts[next + 1], step_ * texts.size() + next});
    }
    lists.resize(place_->Passes(std::ssize(lists)));
    std::vector<Batch> batches;
    batches.reserve(lists.size());
    for (const auto& list : lists)
      batches.push_back(model_->Pack(
          list, model_->decoder_start ? StepDropout{{0.1, 0.1, 0.1, 0.1}} : StepDropout{}));
    return batches;
  }

  std::shared_ptr<RankPlace> place_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Optimizer> optimizer_;
  double loss_scale_;
  int64_t step_ = 0;
};

const char* NameOf(const Setup& setup) {
  if (setup.varied) return setup.llama ? "Gemma" : "BART";
  return setup.llama ? "Llama" : "T5";
}

struct Outcome {
  at::Tensor metrics, logits, weights;
  std::shared_ptr<Route> route;  // Its groups stay open, since a peer may still be reading.
};

Outcome TrainAndGenerate(const GroupOptions& world, Setup setup) {
  const Texts texts = {{5, 9, 5, 3, 20, 31, 8, 1}, {7, 1}, {1}, {4, 4, 8, 30, 1}};
  TransformerSpec spec = SpecOf(setup.llama, {40, 24, setup.llama ? 4 : 2, 2, 8, 40, 1}, 0.2);
  if (setup.llama) spec.decoder.layers[0].attention.window = 5;
  if (setup.varied) Vary(spec);
  Trainee trainee(spec, world, setup);
  std::vector<at::Tensor> metrics(3);
  for (at::Tensor& row : metrics) row = at::tensor(at::ArrayRef(trainee.Step(texts, 1e-3)));
  Decoder decoder(trainee.model(), Texts{texts[0], texts[2]});
  decoder.Next(std::vector<Decoder::Row>{{0, 0, 0}, {1, 1, 0}});
  const at::Tensor hidden =
      decoder.Next(std::vector<Decoder::Row>{{0, 0, 7}, {1, 1, 4}, {1, 1, 9}});
  const Model& model = trainee.model();
  const at::Tensor logits =
      model.HasHead() ? model.vocabulary.head->Logits(hidden).cpu() : at::empty({3, 40});
  return {at::stack(metrics), model.route->FromHead(logits), model.parameters.weights(),
          model.route};
}

}  // namespace

void CheckTraining(at::Device device, const KernelBackend* host_kernels,
                   const std::vector<Setup>& setups) {
  const c10::InferenceMode no_autograd;
  for (const Setup setup : setups) {
    ChooseHostKernels(nullptr);
    const Outcome expected = TrainAndGenerate({}, setup);
    ChooseHostKernels(host_kernels);
    const Outcome actual = TrainAndGenerate({.device = device}, setup);
    const auto kind = static_cast<size_t>(setup.precision);
    const double tolerance = std::array{1e-4, 5e-2, 1e-2, 1e-2}[kind];
    ExpectClose(
        c10::str(NameOf(setup), "'s losses and gradient norms in ", setup.pure ? "pure " : "",
                 std::array{"fp32", "bf16", "fp16", "tf32"}[kind]),
        actual.metrics, expected.metrics, tolerance);
    ExpectClose("  logits in generation", actual.logits, expected.logits, tolerance);
    Expect("  a second run gives the same bits",
           TrainAndGenerate({.device = device}, setup).weights.equal(actual.weights));
  }
}

void CheckLayouts(const GroupOptions& world) {
  const c10::InferenceMode no_autograd;
  const int pair = world.size % 2 == 0 ? 2 : 1;
  const std::vector<std::pair<const char*, Parallelism>> layouts = {
      {"a sharded vocabulary", {Sharding::kVocabulary}},
      {"a sharded optimiser in host memory",
       {.shard = Sharding::kOptimizer, .host_optimizer = true}},
      {"all sharded", {Sharding::kAll}},
      {"two tensor ranks", {.tensor = pair}},
      {"a pipeline", {.pipeline = world.size <= 4 ? world.size : pair}}};
  static std::shared_ptr<Route> earlier;
  for (const bool llama : {false, true}) {
    const Outcome expected = TrainAndGenerate({}, {.llama = llama});
    for (const auto& [name, layout] : layouts) {
      if (!layout.Splits()) continue;
      GroupOptions options = world;
      options.name = c10::str(name, llama);
      const Outcome actual = TrainAndGenerate(options, {.llama = llama, .layout = layout});
      ExpectClose(c10::str(llama ? "Llama" : "T5", "'s losses and gradient norms with ", name),
                  actual.metrics, expected.metrics, 1e-4);
      ExpectClose("  logits in generation", actual.logits, expected.logits, 1e-4);
      earlier = actual.route;
    }
  }
}

void TimeSteps(at::Device device, const std::string& file, Setup setup,
               const std::array<int64_t, 7>& sizes) {
  const c10::InferenceMode no_autograd;
  TransformerSpec spec = SpecOf(setup.llama, sizes, 0.02);
  spec.vocabulary.tied = setup.llama;
  Trainee trainee(spec, {.device = device}, setup);
  // A line for each text, and an empty one after each step.
  std::ifstream lines(file);
  Texts texts;
  for (std::string line; std::getline(lines, line);) {
    if (std::istringstream ids(line); !line.empty()) {
      texts.emplace_back(std::istream_iterator<int32_t>(ids), std::istream_iterator<int32_t>());
      continue;
    }
    const auto start = std::chrono::steady_clock::now();
    const double loss = trainee.Step(std::exchange(texts, {}), 5e-5)[0];
    Settle(device);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::cout << R"({"loss": )" << loss << R"(, "step_seconds": )" << time.count()
              << R"(, "peak_memory_bytes": )" << PeakMemoryBytes(device) << "}\n";
  }
}

}  // namespace muster

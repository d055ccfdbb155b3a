#include "worker/trainer/layers/t5/t5.h"

#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/layers/feed_forward.h"
#include "worker/trainer/layers/rms_norm.h"
#include "worker/trainer/layers/t5/position_bias.h"

namespace muster {
namespace {

enum class Side : uint8_t { kEncoder, kDecoder };

// Where a sublayer is being built, and what it is built from.
struct Site {
  const T5Config& config;
  const Operations& operations;
  Model& model;
  Side side;
  std::string prefix;
  bool overflows_fp16 = false;

  // Initial values follow the T5 paper's code: a deviation of one over the root of the fan-in.
  std::unique_ptr<Linear> MakeLinear(const std::string& name, Axis outputs, Axis inputs,
                                     int64_t extra_fan_in = 1) const {
    return operations.MakeLinear(
        model.parameters,
        {.name = prefix + name + ".weight",
         .shape = {outputs.size, inputs.size},
         .initial_deviation = config.initializer_factor / std::sqrt(inputs.size * extra_fan_in),
         .group = side == Side::kEncoder ? ParameterGroup::kEncoder : ParameterGroup::kDecoder,
         .overflows_fp16 = overflows_fp16,
         .units = {outputs.units, inputs.units}});
  }

  RmsNorm MakeNorm(const std::string& name) const {
    return {model.parameters, prefix + name + ".weight", config.width, config.norm_epsilon,
            config.initializer_factor};
  }
};

class T5Sublayer : public Sublayer {
 protected:
  explicit T5Sublayer(const Site& site) : side_(site.side), number_(site.model.sublayers.size()) {}

  bool InEncoder() const { return side_ == Side::kEncoder; }
  const Sequences& Tokens(const Batch& batch) const {
    return InEncoder() ? batch.source : batch.target;
  }
  Dropout InnerDropout(const Batch& batch) const { return DropoutAt(batch, 0); }
  Dropout OutputDropout(const Batch& batch) const { return DropoutAt(batch, 1); }

 private:
  Dropout DropoutAt(const Batch& batch, uint64_t site) const {
    return {batch.dropout_rate, batch.dropout_keys_s, &Tokens(batch).packing, number_, site};
  }

  Side side_;
  uint64_t number_;
};

// Embeds a stack's tokens, and makes the position bias that all its layers share.
class Input final : public T5Sublayer {
 public:
  explicit Input(const Site& site)
      : T5Sublayer(site),
        embedding_(*site.model.vocabulary.embedding),
        bias_(site.model.parameters,
              site.prefix + "block.0.layer.0.SelfAttention.relative_attention_bias.weight",
              site.config, !InEncoder()) {}

  void Forward(const Batch& batch, Flow& flow, Tape& /*tape*/) const override {
    flow.hidden_td = OutputDropout(batch).InPlace(embedding_.Forward(Tokens(batch).ids_t));
    flow.bias_ho = bias_.Forward(Tokens(batch).packing.longest);
  }

  void Backward(const Batch& batch, Flow& gradient, Tape& /*tape*/) const override {
    bias_.Backward(std::exchange(gradient.bias_ho, {}));
    embedding_.Backward(Tokens(batch).ids_t,
                        OutputDropout(batch).InPlace(std::exchange(gradient.hidden_td, {})));
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& /*cache*/) const override {
    flow.hidden_td = embedding_.Forward(step.ids_r);
    flow.bias_ho = bias_.LastRow(step.position + 1);
  }

  bool ReadsEmbedding() const override { return true; }

 private:
  const Embedding& embedding_;
  PositionBias bias_;
};

// hidden += dropout(branch(norm(hidden)))
class Residual : public T5Sublayer {
 public:
  void Forward(const Batch& batch, Flow& flow, Tape& tape) const final {
    const at::Tensor normed_td = norm_.Forward(flow.hidden_td, tape);
    flow.hidden_td =
        OutputDropout(batch).InPlace(Branch(batch, normed_td, flow, tape), flow.hidden_td);
    tape.Push(normed_td);
  }

  void Backward(const Batch& batch, Flow& gradient, Tape& tape) const final {
    const at::Tensor normed_td = tape.Pop();
    const at::Tensor out_gradient_td = OutputDropout(batch).Of(gradient.hidden_td);
    norm_.Backward(BranchBackward(batch, normed_td, out_gradient_td, gradient, tape),
                   gradient.hidden_td, tape);
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& cache) const final {
    Tape discarded;
    flow.hidden_td.add_(BranchDecode(step, norm_.Forward(flow.hidden_td, discarded), flow, cache));
  }

 protected:
  explicit Residual(const Site& site) : T5Sublayer(site), norm_(site.MakeNorm("layer_norm")) {}

  virtual at::Tensor Branch(const Batch& batch, const at::Tensor& x_td, const Flow& flow,
                            Tape& tape) const = 0;
  virtual at::Tensor BranchBackward(const Batch& batch, const at::Tensor& x_td,
                                    const at::Tensor& out_gradient_td, Flow& gradient,
                                    Tape& tape) const = 0;
  virtual at::Tensor BranchDecode(const DecodingStep& step, const at::Tensor& x_rd,
                                  const Flow& flow, SublayerCache& cache) const = 0;

 private:
  RmsNorm norm_;
};

// A stack attends to itself, with the position bias, or across to the encoder, without.
class Attention final : public Residual {
 public:
  Attention(const Site& site, bool cross)
      : Residual(site), cross_(cross), heads_(site.operations.MakeUnits(site.config.heads)) {
    const std::string name = cross ? "EncDecAttention." : "SelfAttention.";
    const Axis width{site.config.width};
    const Axis inner = heads_.Of(site.config.head_width);
    query_ = site.MakeLinear(name + "q", inner, width, site.config.head_width);
    key_ = site.MakeLinear(name + "k", inner, width);
    value_ = site.MakeLinear(name + "v", inner, width);
    output_ = site.MakeLinear(name + "o", width, inner);
  }

 private:
  PackedAttention Kernel(const Batch& batch) const {
    return {cross_ ? batch.across : Tokens(batch).with_itself, heads_.count,
            !cross_ && !InEncoder(), heads_.PartOf(InnerDropout(batch))};
  }

  at::Tensor Branch(const Batch& batch, const at::Tensor& x_td, const Flow& flow,
                    Tape& tape) const override {
    const at::Tensor attended_td = tape.Push(cross_ ? flow.memory_td : x_td);
    PackedAttention attention = Kernel(batch);
    attention.in = {tape.Push(query_->Forward(x_td)), tape.Push(key_->Forward(attended_td)),
                    tape.Push(value_->Forward(attended_td))};
    const at::Tensor mixed_te = attention.Forward(cross_ ? at::Tensor() : flow.bias_ho);
    tape.Push(attention.weights);
    return heads_.Sum(output_->Forward(tape.Push(mixed_te)));
  }

  at::Tensor BranchBackward(const Batch& batch, const at::Tensor& x_td,
                            const at::Tensor& out_gradient_td, Flow& gradient,
                            Tape& tape) const override {
    at::Tensor mixed_gradient_te;
    output_->Backward(tape.Pop(), out_gradient_td, mixed_gradient_te);
    PackedAttention attention = Kernel(batch);
    attention.weights = tape.Pop();
    attention.in.value_te = tape.Pop();
    attention.in.key_te = tape.Pop();
    attention.in.query_te = tape.Pop();
    const at::Tensor attended_td = tape.Pop();
    if (const Packing& packing = Tokens(batch).packing; !gradient.bias_ho.defined())
      gradient.bias_ho =
          x_td.new_zeros({packing.sequences(), heads_.count, 2 * packing.longest - 1});
    const QueryKeyValue in_gradient =
        attention.Backward(mixed_gradient_te, cross_ ? at::Tensor() : gradient.bias_ho);

    at::Tensor x_gradient_td;
    at::Tensor& attended_gradient_td = cross_ ? gradient.memory_td : x_gradient_td;
    query_->Backward(x_td, in_gradient.query_te, x_gradient_td);
    key_->Backward(attended_td, in_gradient.key_te, attended_gradient_td);
    value_->Backward(attended_td, in_gradient.value_te, attended_gradient_td);
    return heads_.Sum(x_gradient_td);
  }

  at::Tensor BranchDecode(const DecodingStep& step, const at::Tensor& x_rd, const Flow& flow,
                          SublayerCache& cache) const override {
    if (!cross_) cache.Append(step, key_->Forward(x_rd), value_->Forward(x_rd));
    if (cross_ && step.position == 0)
      cache = {key_->Forward(flow.memory_td), value_->Forward(flow.memory_td)};
    return heads_.Sum(output_->Forward(AttendToListed(
        {query_->Forward(x_rd), cache.keys, cache.values}, heads_.count,
        cross_ ? step.source_rn : step.past_rn, cross_ ? at::Tensor() : flow.bias_ho)));
  }

  bool cross_;
  Units heads_;
  std::unique_ptr<Linear> query_, key_, value_, output_;
};

class FeedForward final : public Residual {
 public:
  explicit FeedForward(const Site& site)
      : Residual(site),
        layers_{site.config.activation, site.operations.MakeUnits(site.config.feed_forward_width)} {
    const T5Config& config = site.config;
    const std::string name = "DenseReluDense.";
    const Axis width{config.width};
    const Axis inner = layers_.features.Of(1);
    layers_.in = site.MakeLinear(name + (config.gated ? "wi_0" : "wi"), inner, width);
    if (config.gated) layers_.gate = site.MakeLinear(name + "wi_1", inner, width);
    layers_.out = site.MakeLinear(name + "wo", width, inner);
  }

 private:
  at::Tensor Branch(const Batch& batch, const at::Tensor& x_td, const Flow& /*flow*/,
                    Tape& tape) const override {
    return layers_.Forward(x_td, InnerDropout(batch), tape);
  }

  at::Tensor BranchDecode(const DecodingStep& /*step*/, const at::Tensor& x_rd,
                          const Flow& /*flow*/, SublayerCache& /*cache*/) const override {
    Tape discarded;
    return layers_.Forward(x_rd, {}, discarded);
  }

  at::Tensor BranchBackward(const Batch& batch, const at::Tensor& x_td,
                            const at::Tensor& out_gradient_td, Flow& /*gradient*/,
                            Tape& tape) const override {
    return layers_.Backward(x_td, out_gradient_td, InnerDropout(batch), tape);
  }

  FeedForwardLayers layers_;
};

// Ends a stack. The encoder's output becomes the memory; the decoder's goes on to the head.
class Output final : public T5Sublayer {
 public:
  explicit Output(const Site& site)
      : T5Sublayer(site),
        norm_(site.MakeNorm("final_layer_norm")),
        heads_(site.operations.MakeUnits(site.config.heads)),
        scale_(!InEncoder() && site.config.scale_output ? 1 / std::sqrt(site.config.width) : 1) {}

  void Forward(const Batch& batch, Flow& flow, Tape& tape) const override {
    const at::Tensor normed_td = norm_.Forward(std::exchange(flow.hidden_td, {}), tape);
    Destination(flow) = OutputDropout(batch).InPlace(normed_td).mul_(scale_);
  }

  void Backward(const Batch& batch, Flow& gradient, Tape& tape) const override {
    // Every head of the decoder has added to it.
    if (InEncoder()) heads_.Sum(gradient.memory_td);
    const at::Tensor out_gradient_td = std::exchange(Destination(gradient), {}).mul_(scale_);
    gradient.hidden_td = at::zeros_like(out_gradient_td);
    norm_.Backward(OutputDropout(batch).InPlace(out_gradient_td), gradient.hidden_td, tape);
  }

  void Decode(const DecodingStep& /*step*/, Flow& flow, SublayerCache& /*cache*/) const override {
    Tape discarded;
    flow.hidden_td = norm_.Forward(flow.hidden_td, discarded).mul_(scale_);
  }

 private:
  at::Tensor& Destination(Flow& flow) const {
    return InEncoder() ? flow.memory_td : flow.hidden_td;
  }

  RmsNorm norm_;
  Units heads_;
  double scale_;
};

void AddStack(const Site& stack, int64_t blocks) {
  Model& model = stack.model;
  model.AddSublayer<Input>(stack);
  for (int64_t block = 0; block < blocks; ++block) {
    int layer = 0;
    const auto next = [&] {
      Site site = stack;
      site.prefix += c10::str("block.", block, ".layer.", layer++, ".");
      return site;
    };
    model.AddSublayer<Attention>(next(), /*cross=*/false);
    if (stack.side == Side::kDecoder) model.AddSublayer<Attention>(next(), /*cross=*/true);
    // Trained in bfloat16, the published weights give values here that fp16 can't hold.
    Site feed_forward = next();
    feed_forward.overflows_fp16 = true;
    model.AddSublayer<FeedForward>(feed_forward);
  }
  model.AddSublayer<Output>(stack);
}

}  // namespace

std::unique_ptr<Model> BuildT5(const T5Config& config, const Operations& operations) {
  auto model = std::make_unique<Model>(operations);
  model->decoder_start = config.decoder_start;
  const std::vector<int64_t> shape = {config.vocabulary, config.width};
  const ParameterInfo head{.name = "lm_head.weight",
                           .shape = shape,
                           .initial_deviation = config.initializer_factor / std::sqrt(config.width),
                           .group = ParameterGroup::kHead};
  model->vocabulary = operations.MakeVocabulary(
      model->parameters,
      {.name = "shared.weight", .shape = shape, .initial_deviation = config.initializer_factor},
      config.tied_head ? std::nullopt : std::optional(head));
  AddStack({config, operations, *model, Side::kEncoder, "encoder."}, config.encoder_layers);
  model->encoder_sublayers = std::ssize(model->sublayers);
  AddStack({config, operations, *model, Side::kDecoder, "decoder."}, config.decoder_layers);
  return model;
}

}  // namespace muster

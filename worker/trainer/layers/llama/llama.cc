#include "worker/trainer/layers/llama/llama.h"

#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/layers/feed_forward.h"
#include "worker/trainer/layers/rms_norm.h"

namespace muster {
namespace llama {
namespace {

// Where a sublayer is being built, and what it is built from.
struct Site {
  const LlamaConfig& config;
  const Operations& operations;
  Model& model;
  std::string prefix;

  std::unique_ptr<Linear> MakeLinear(const std::string& name, Axis outputs, Axis inputs) const {
    return operations.MakeLinear(model.parameters, {.name = prefix + name + ".weight",
                                                    .shape = {outputs.size, inputs.size},
                                                    .initial_deviation = config.initial_deviation,
                                                    .group = ParameterGroup::kDecoder,
                                                    .units = {outputs.units, inputs.units}});
  }

  // Each is a head of keys and values, with the heads of queries that it serves.
  Units MakeGroups() const { return operations.MakeUnits(config.key_heads); }
  int64_t HeadsInGroup() const { return config.heads / config.key_heads; }

  RmsNorm MakeNorm(const std::string& name) const {
    return {model.parameters, prefix + name + ".weight", config.width, config.norm_epsilon, 1};
  }
};

// Embeds the tokens, and makes the rotation and the window that all layers share.
class Input final : public Sublayer {
 public:
  explicit Input(const Site& site)
      : embedding_(*site.model.vocabulary.embedding),
        rotary_(site.config.rotary, site.config.head_width),
        heads_(site.MakeGroups().count * site.HeadsInGroup()),
        window_(site.config.window),
        padding_token_(site.config.padding_token) {}

  void Forward(const Batch& batch, Flow& flow, Tape& /*tape*/) const override {
    flow.hidden_td = embedding_.Forward(batch.target.ids_t);
    flow.rotation = rotary_.At(batch.positions_t);
    const int64_t longest = batch.target.packing.longest;
    if (longest <= window_) return;
    flow.bias_ho = flow.hidden_td.new_zeros({heads_, 2 * longest - 1});
    flow.bias_ho.narrow(1, 0, longest - window_).fill_(-INFINITY);
  }

  void Backward(const Batch& batch, Flow& gradient, Tape& /*tape*/) const override {
    gradient.hidden_td.masked_fill_(batch.target.ids_t.eq(padding_token_).unsqueeze(1), 0);
    embedding_.Backward(batch.target.ids_t, std::exchange(gradient.hidden_td, {}));
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& /*cache*/) const override {
    flow.hidden_td = embedding_.Forward(step.ids_r);
    flow.rotation = rotary_.At(step.positions_r);
  }

  bool ReadsEmbedding() const override { return true; }

 private:
  const Embedding& embedding_;
  Rotary rotary_;
  int64_t heads_;
  int64_t window_;
  int64_t padding_token_;
};

// hidden += attention(norm(hidden))
class Attention final : public Sublayer {
 public:
  explicit Attention(const Site& site)
      : groups_(site.MakeGroups()),
        heads_in_group_(site.HeadsInGroup()),
        head_width_(site.config.head_width),
        number_(site.model.sublayers.size()),
        norm_(site.MakeNorm("input_layernorm")) {
    const Axis width{site.config.width};
    const Axis inner = groups_.Of(heads_in_group_ * head_width_);
    const Axis shared = groups_.Of(head_width_);
    query_ = site.MakeLinear("self_attn.q_proj", inner, width);
    key_ = site.MakeLinear("self_attn.k_proj", shared, width);
    value_ = site.MakeLinear("self_attn.v_proj", shared, width);
    output_ = site.MakeLinear("self_attn.o_proj", width, inner);
  }

  void Forward(const Batch& batch, Flow& flow, Tape& tape) const override {
    const at::Tensor x_td = tape.Push(norm_.Forward(flow.hidden_td, tape));
    const QueryKeyValue in = Project(x_td, flow.rotation);
    for (const at::Tensor& kept : {flow.rotation, in.query_te, in.key_te, in.value_te})
      tape.Push(kept);
    Mix(batch, in, flow, tape);
  }

  void Backward(const Batch& batch, Flow& gradient, Tape& tape) const override {
    at::Tensor mixed_gradient_te;
    output_->Backward(tape.Pop(), gradient.hidden_td, mixed_gradient_te);
    const at::Tensor weights = tape.Pop();
    QueryKeyValue in;
    for (at::Tensor* kept : {&in.value_te, &in.key_te, &in.query_te}) *kept = tape.Pop();
    PackedAttention attention = Kernel(batch, in);
    attention.weights = weights;
    const QueryKeyValue in_gradient = attention.Backward(mixed_gradient_te, {});

    const at::Tensor rotation = tape.Pop();
    const at::Tensor x_td = tape.Pop();
    at::Tensor x_gradient_td;
    query_->Backward(x_td, Rotate(in_gradient.query_te, rotation, Scale(), /*backwards=*/true),
                     x_gradient_td);
    key_->Backward(x_td, Rotate(SumOfCopies(in_gradient.key_te), rotation, 1, /*backwards=*/true),
                   x_gradient_td);
    value_->Backward(x_td, SumOfCopies(in_gradient.value_te), x_gradient_td);
    norm_.Backward(groups_.Sum(x_gradient_td), gradient.hidden_td, tape);
  }

  void Read(const Batch& batch, Flow& flow, SublayerCache& cache) const override {
    Tape discarded;
    const QueryKeyValue in = Project(norm_.Forward(flow.hidden_td, discarded), flow.rotation);
    cache = {in.key_te, in.value_te};
    Mix(batch, in, flow, discarded);
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& cache) const override {
    Tape discarded;
    const QueryKeyValue in = Project(norm_.Forward(flow.hidden_td, discarded), flow.rotation);
    cache.Append(step, in.key_te, in.value_te);
    flow.hidden_td.add_(groups_.Sum(output_->Forward(
        AttendToListed({in.query_te, cache.keys, cache.values}, Heads(), step.past_rn, {}))));
  }

 private:
  int64_t Heads() const { return groups_.count * heads_in_group_; }
  double Scale() const { return 1 / std::sqrt(head_width_); }

  QueryKeyValue Project(const at::Tensor& x_td, const at::Tensor& rotation) const {
    return {Rotate(query_->Forward(x_td), rotation, Scale(), /*backwards=*/false),
            Rotate(key_->Forward(x_td), rotation, 1, /*backwards=*/false), value_->Forward(x_td)};
  }

  // The kernel wants keys and values for each head. The copies last only as long as its call.
  at::Tensor Copies(const at::Tensor& shared) const {
    return shared.view({shared.size(0), groups_.count, 1, -1})
        .expand({-1, -1, heads_in_group_, -1})
        .contiguous()
        .flatten(1);
  }
  at::Tensor SumOfCopies(const at::Tensor& x_te) const {
    return x_te.view({x_te.size(0), groups_.count, -1, head_width_}).sum(2).flatten(1);
  }

  PackedAttention Kernel(const Batch& batch, const QueryKeyValue& in) const {
    return {batch.target.with_itself,
            Heads(),
            /*causal=*/true,
            groups_.PartOf(
                {batch.dropout_rate, batch.dropout_keys_s, &batch.target.packing, number_, 0},
                heads_in_group_),
            {in.query_te, Copies(in.key_te), Copies(in.value_te)}};
  }

  void Mix(const Batch& batch, const QueryKeyValue& in, Flow& flow, Tape& tape) const {
    PackedAttention attention = Kernel(batch, in);
    const at::Tensor mixed_te = attention.Forward(flow.bias_ho);
    tape.Push(attention.weights);
    flow.hidden_td = groups_.Sum(output_->Forward(tape.Push(mixed_te))).add_(flow.hidden_td);
  }

  Units groups_;
  int64_t heads_in_group_;
  int64_t head_width_;
  uint64_t number_;
  RmsNorm norm_;
  std::unique_ptr<Linear> query_, key_, value_, output_;
};

// hidden += feed_forward(norm(hidden))
class FeedForward final : public Sublayer {
 public:
  explicit FeedForward(const Site& site)
      : norm_(site.MakeNorm("post_attention_layernorm")),
        layers_{site.config.activation, site.operations.MakeUnits(site.config.feed_forward_width)} {
    const Axis width{site.config.width};
    const Axis inner = layers_.features.Of(1);
    // What Llama calls the gate is the half that is activated.
    layers_.in = site.MakeLinear("mlp.gate_proj", inner, width);
    layers_.gate = site.MakeLinear("mlp.up_proj", inner, width);
    layers_.out = site.MakeLinear("mlp.down_proj", width, inner);
  }

  void Forward(const Batch& /*batch*/, Flow& flow, Tape& tape) const override { Apply(flow, tape); }

  void Backward(const Batch& /*batch*/, Flow& gradient, Tape& tape) const override {
    const at::Tensor x_td = tape.Pop();
    norm_.Backward(layers_.Backward(x_td, gradient.hidden_td, {}, tape), gradient.hidden_td, tape);
  }

  void Decode(const DecodingStep& /*step*/, Flow& flow, SublayerCache& /*cache*/) const override {
    Tape discarded;
    Apply(flow, discarded);
  }

 private:
  void Apply(Flow& flow, Tape& tape) const {
    const at::Tensor x_td = norm_.Forward(flow.hidden_td, tape);
    flow.hidden_td = layers_.Forward(x_td, {}, tape).add_(flow.hidden_td);
    tape.Push(x_td);
  }

  RmsNorm norm_;
  FeedForwardLayers layers_;
};

// Only the tokens that have a label go on to the head.
class Output final : public Sublayer {
 public:
  explicit Output(const Site& site) : norm_(site.MakeNorm("norm")) {}

  void Forward(const Batch& batch, Flow& flow, Tape& tape) const override {
    flow.hidden_td = norm_.Forward(flow.hidden_td.index_select(0, batch.labelled), tape);
  }

  void Backward(const Batch& batch, Flow& gradient, Tape& tape) const override {
    const at::Tensor labelled_td = at::zeros_like(gradient.hidden_td);
    norm_.Backward(gradient.hidden_td, labelled_td, tape);
    gradient.hidden_td = labelled_td.new_zeros({batch.target.packing.tokens(), labelled_td.size(1)})
                             .index_copy_(0, batch.labelled, labelled_td);
  }

  void Decode(const DecodingStep& /*step*/, Flow& flow, SublayerCache& /*cache*/) const override {
    Tape discarded;
    flow.hidden_td = norm_.Forward(flow.hidden_td, discarded);
  }

 private:
  RmsNorm norm_;
};

}  // namespace
}  // namespace llama

std::unique_ptr<Model> BuildLlama(const LlamaConfig& config, const Operations& operations) {
  auto model = std::make_unique<Model>(operations);
  model->window = config.window;
  const ParameterInfo embedding{.name = "model.embed_tokens.weight",
                                .shape = {config.vocabulary, config.width},
                                .initial_deviation = config.initial_deviation};
  ParameterInfo head = embedding;
  head.name = "lm_head.weight";
  head.group = ParameterGroup::kHead;
  model->vocabulary = operations.MakeVocabulary(
      model->parameters, embedding, config.tied_head ? std::nullopt : std::optional(head));
  const llama::Site stack{config, operations, *model, "model."};
  model->AddSublayer<llama::Input>(stack);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const llama::Site site{config, operations, *model, c10::str("model.layers.", layer, ".")};
    model->AddSublayer<llama::Attention>(site);
    model->AddSublayer<llama::FeedForward>(site);
  }
  model->AddSublayer<llama::Output>(stack);
  return model;
}

}  // namespace muster

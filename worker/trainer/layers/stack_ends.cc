#include "worker/trainer/layers/stack_ends.h"

#include <ATen/ops/cat.h>

#include <cmath>
#include <utility>

#include "worker/trainer/layers/absolute_positions.h"
#include "worker/trainer/layers/norm.h"
#include "worker/trainer/layers/position_bias.h"
#include "worker/trainer/layers/rotary.h"

namespace muster {
namespace {

class StackInput final : public Sublayer {
 public:
  StackInput(const Blueprint& from, const Embedding& embedding)
      : site_(from.site),
        parameters_(from.parameters),
        embedding_(embedding),
        padding_token_(from.model.vocabulary.padding_token),
        scale_(from.model.vocabulary.embedding_scale),
        rounds_scale_(from.model.vocabulary.rounds_embedding_scale),
        norm_(from.parameters, from.sublayer.stack->embedding_norm, from.model.width) {
    const StackSpec& stack = *from.sublayer.stack;
    const AttentionSpec& first = stack.layers.at(0).attention;
    for (const RotarySpec& rotary : stack.rotaries)
      rotaries_.emplace_back(rotary, first.head_width);
    if (stack.position_bias) bias_.emplace(from, *stack.position_bias, first);
    if (stack.positions) positions_.emplace(from, *stack.positions);
  }

  std::any Forward(const Batch& batch, Flow& flow) const override {
    const Sequences& tokens = site_.TokensOf(batch);
    Norm::Saved saved;
    Embed(tokens.ids_t, tokens.positions_t, flow, &saved);
    DropoutOf(batch).InPlace(flow.hidden_td);
    if (bias_) flow.bias_ho = bias_->Forward(tokens.packing.longest);
    return saved;
  }

  void Backward(const Batch& batch, std::any saved, Flow& gradient) const override {
    const Sequences& tokens = site_.TokensOf(batch);
    if (bias_) bias_->Backward(std::exchange(gradient.bias_ho, {}));
    const at::Tensor gradient_td =
        norm_.Backward(std::any_cast<const Norm::Saved&>(saved),
                       DropoutOf(batch).InPlace(std::exchange(gradient.hidden_td, {})));
    if (positions_) positions_->Backward(tokens.positions_t, gradient_td);
    if (padding_token_ >= 0)
      gradient_td.masked_fill_(tokens.ids_t.eq(padding_token_).unsqueeze(1), 0);
    embedding_.Backward(tokens.ids_t, Scaled(gradient_td));
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& /*cache*/) const override {
    Embed(step.ids_r, step.positions_r, flow, nullptr);
    if (bias_) flow.bias_ho = bias_->LastRow(step.position + 1);
  }

  bool ReadsEmbedding() const override { return true; }

 private:
  void Embed(const at::Tensor& ids_t, const at::Tensor& positions_t, Flow& flow,
             Norm::Saved* saved) const {
    const at::Tensor x_td = Scaled(embedding_.Forward(ids_t));
    if (positions_) x_td.add_(positions_->Forward(positions_t));
    flow.hidden_td = norm_.Forward(x_td, saved);
    std::vector<at::Tensor> rotations;
    rotations.reserve(rotaries_.size());
    for (const Rotary& rotary : rotaries_) rotations.push_back(rotary.At(positions_t));
    if (!rotations.empty()) flow.rotation = at::cat(rotations);
  }
  at::Tensor Scaled(const at::Tensor& x) const {
    if (scale_ == 1) return x;
    const bool rounds = rounds_scale_ && parameters_.weights().scalar_type() == at::kBFloat16;
    const auto scale = static_cast<float>(scale_);
    return x.mul_(rounds ? static_cast<float>(at::BFloat16(scale)) : scale);
  }
  Dropout DropoutOf(const Batch& batch) const {
    return site_.OutputDropout(batch, batch.dropout.rates.hidden);
  }

  SublayerSite site_;
  const Parameters& parameters_;
  const Embedding& embedding_;
  int64_t padding_token_;
  double scale_;
  bool rounds_scale_;
  Norm norm_;
  std::vector<Rotary> rotaries_;
  std::optional<PositionBias> bias_;
  std::optional<AbsolutePositions> positions_;
};

class StackOutput final : public Sublayer {
 public:
  explicit StackOutput(const Blueprint& from)
      : site_(from.site),
        has_prompts_(!from.model.encoder),
        scale_(from.sublayer.stack->output_scale),
        norm_(from.parameters, from.sublayer.stack->final_norm, from.model.width),
        heads_(from.operations.MakeUnits(from.model.decoder.layers.at(0).attention.key_heads)) {}

  std::any Forward(const Batch& batch, Flow& flow) const override {
    // The stack's positions end here too.
    at::Tensor x_td = std::exchange(flow, {.memory_td = flow.memory_td}).hidden_td;
    if (has_prompts_) x_td = x_td.index_select(0, batch.labelled);
    Saved saved{.shape = x_td.sizes().vec()};
    Destination(flow) = Scaled(DropoutOf(batch).InPlace(norm_.Forward(x_td, &saved.norm)));
    return saved;
  }

  void Backward(const Batch& batch, std::any kept, Flow& gradient) const override {
    const auto& saved = std::any_cast<const Saved&>(kept);
    // LayerDrop may have skipped every layer that reads the encoder's output.
    if (!Destination(gradient).defined())
      Destination(gradient) = batch.labels_t.new_zeros(saved.shape, at::kFloat);
    // Every head of the decoder has added to it.
    if (site_.in_encoder) heads_.Sum(gradient.memory_td);
    const at::Tensor x_gradient_td = norm_.Backward(
        saved.norm, DropoutOf(batch).InPlace(Scaled(std::exchange(Destination(gradient), {}))));
    gradient.hidden_td =
        has_prompts_
            ? x_gradient_td.new_zeros({batch.target.packing.tokens(), x_gradient_td.size(1)})
                  .index_copy_(0, batch.labelled, x_gradient_td)
            : x_gradient_td;
  }

  void Decode(const DecodingStep& /*step*/, Flow& flow, SublayerCache& /*cache*/) const override {
    flow.hidden_td = Scaled(norm_.Forward(flow.hidden_td));
  }

 private:
  struct Saved {
    std::vector<int64_t> shape;
    Norm::Saved norm;
  };

  Dropout DropoutOf(const Batch& batch) const {
    TORCH_INTERNAL_ASSERT(batch.dropout.rates.output == 0 || !has_prompts_);
    return site_.OutputDropout(batch, batch.dropout.rates.output);
  }
  at::Tensor& Destination(Flow& flow) const {
    return site_.in_encoder ? flow.memory_td : flow.hidden_td;
  }
  at::Tensor Scaled(const at::Tensor& x) const { return scale_ == 1 ? x : x.mul_(scale_); }

  SublayerSite site_;
  bool has_prompts_;
  double scale_;
  Norm norm_;
  Units heads_;
};

}  // namespace

std::unique_ptr<Sublayer> MakeStackInput(const Blueprint& from, const Embedding& embedding) {
  return std::make_unique<StackInput>(from, embedding);
}

std::unique_ptr<Sublayer> MakeStackOutput(const Blueprint& from) {
  return std::make_unique<StackOutput>(from);
}

}  // namespace muster

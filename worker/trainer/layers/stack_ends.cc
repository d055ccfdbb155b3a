#include "worker/trainer/layers/stack_ends.h"

#include <ATen/ops/zeros_like.h>

#include <cmath>
#include <utility>

#include "worker/trainer/layers/position_bias.h"
#include "worker/trainer/layers/rms_norm.h"
#include "worker/trainer/layers/rotary.h"

namespace muster {
namespace {

class StackInput final : public Sublayer {
 public:
  StackInput(const Blueprint& from, const Embedding& embedding)
      : site_(from.site),
        drops_(from.model.dropout.on_hidden),
        embedding_(embedding),
        padding_token_(from.model.vocabulary.padding_token) {
    const StackSpec& stack = *from.sublayer.stack;
    const AttentionSpec& first = stack.layers.at(0).attention;
    if (stack.rotary) rotary_.emplace(*stack.rotary, first.head_width);
    if (stack.position_bias) bias_.emplace(from, *stack.position_bias, first);
    TORCH_INTERNAL_ASSERT(!bias_ || from.model.encoder);
    TORCH_INTERNAL_ASSERT(stack.window == INT64_MAX || !(bias_ || site_.in_encoder));
  }

  std::any Forward(const Batch& batch, Flow& flow) const override {
    const Sequences& tokens = site_.TokensOf(batch);
    flow.hidden_td = site_.OutputDropout(batch, drops_).InPlace(embedding_.Forward(tokens.ids_t));
    if (rotary_) flow.rotation = rotary_->At(tokens.positions_t);
    if (bias_) flow.bias_ho = bias_->Forward(tokens.packing.longest);
    return {};
  }

  void Backward(const Batch& batch, std::any /*saved*/, Flow& gradient) const override {
    const at::Tensor& ids_t = site_.TokensOf(batch).ids_t;
    if (bias_) bias_->Backward(std::exchange(gradient.bias_ho, {}));
    if (padding_token_ >= 0)
      gradient.hidden_td.masked_fill_(ids_t.eq(padding_token_).unsqueeze(1), 0);
    embedding_.Backward(
        ids_t, site_.OutputDropout(batch, drops_).InPlace(std::exchange(gradient.hidden_td, {})));
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& /*cache*/) const override {
    flow.hidden_td = embedding_.Forward(step.ids_r);
    if (rotary_) flow.rotation = rotary_->At(step.positions_r);
    if (bias_) flow.bias_ho = bias_->LastRow(step.position + 1);
  }

  bool ReadsEmbedding() const override { return true; }

 private:
  SublayerSite site_;
  bool drops_;
  const Embedding& embedding_;
  int64_t padding_token_;
  std::optional<Rotary> rotary_;
  std::optional<PositionBias> bias_;
};

class StackOutput final : public Sublayer {
 public:
  explicit StackOutput(const Blueprint& from)
      : site_(from.site),
        drops_(from.model.dropout.on_output),
        has_prompts_(!from.model.encoder),
        scale_(from.sublayer.stack->output_scale),
        norm_(from.parameters, from.sublayer.stack->final_norm, from.model.width),
        heads_(from.operations.MakeUnits(from.model.decoder.layers.at(0).attention.key_heads)) {
    TORCH_INTERNAL_ASSERT(!(drops_ && has_prompts_));
  }

  std::any Forward(const Batch& batch, Flow& flow) const override {
    // The stack's positions end here too.
    at::Tensor x_td = std::exchange(flow, {.memory_td = flow.memory_td}).hidden_td;
    if (has_prompts_) x_td = x_td.index_select(0, batch.labelled);
    RmsNorm::Saved saved;
    Destination(flow) =
        Scaled(site_.OutputDropout(batch, drops_).InPlace(norm_.Forward(x_td, &saved)));
    return saved;
  }

  void Backward(const Batch& batch, std::any saved, Flow& gradient) const override {
    // Every head of the decoder has added to it.
    if (site_.in_encoder) heads_.Sum(gradient.memory_td);
    const at::Tensor out_gradient_td = Scaled(std::exchange(Destination(gradient), {}));
    const at::Tensor x_gradient_td = at::zeros_like(out_gradient_td);
    norm_.Backward(std::any_cast<const RmsNorm::Saved&>(saved),
                   site_.OutputDropout(batch, drops_).InPlace(out_gradient_td), x_gradient_td);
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
  at::Tensor& Destination(Flow& flow) const {
    return site_.in_encoder ? flow.memory_td : flow.hidden_td;
  }
  at::Tensor Scaled(const at::Tensor& x) const { return scale_ == 1 ? x : x.mul_(scale_); }

  SublayerSite site_;
  bool drops_;
  bool has_prompts_;
  double scale_;
  RmsNorm norm_;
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

#pragma once

#include <utility>

#include "worker/trainer/layers/norm.h"
#include "worker/trainer/layers/sublayer.h"

namespace muster {

// A branch, which is an Attention or a FeedForward, among the norms that ResidualNorms describes.
// The flow is always fp32. What a branch reads is rounded for its products as it is written.
template <typename Branch>
class Residual final : public Sublayer {
 public:
  Residual(const Blueprint& from, const ResidualNorms& norms)
      : site_(from.site),
        layer_(from.sublayer.layer),
        before_(from.parameters, norms.before, from.model.width),
        branch_(from),
        on_branch_(from.parameters, norms.on_branch, from.model.width),
        after_(from.parameters, norms.after, from.model.width) {}

  std::any Forward(const Batch& batch, Flow& flow) const override {
    return IsSkipped(batch.dropout) ? std::any() : Run(batch, flow);
  }

  void Backward(const Batch& batch, std::any kept, Flow& gradient) const override {
    if (!kept.has_value()) return;
    auto saved = std::any_cast<Saved>(std::move(kept));
    gradient.hidden_td = after_.Backward(saved.after, gradient.hidden_td);
    const at::ScalarType type =
        on_branch_.InputType(branch_.last().OperandType(gradient.hidden_td.device()));
    const at::Tensor normed_gradient_td = branch_.Backward(
        batch, saved.normed_td,
        on_branch_.Backward(saved.on_branch, DropoutOf(batch).Of(gradient.hidden_td, type)),
        std::move(saved.branch), gradient);
    before_.Backward(saved.before, normed_gradient_td, gradient.hidden_td);
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& cache) const override {
    const at::Tensor out_rd = branch_.Decode(step, before_.Forward(flow.hidden_td), flow, cache);
    flow.hidden_td = after_.Forward(flow.hidden_td.add_(on_branch_.Forward(out_rd)));
  }

  void Read(const Batch& batch, Flow& flow, SublayerCache& cache) const override {
    const Saved saved = Run(batch, flow);
    if (!site_.in_encoder) cache = Branch::CacheOf(saved.branch);
  }

 private:
  struct Saved {
    Norm::Saved before, on_branch, after;
    at::Tensor normed_td;
    typename Branch::Saved branch;
  };

  bool IsSkipped(const StepDropout& dropout) const {
    const uint64_t draw = HashWords({dropout.layers_key, site_.in_encoder ? 1U : 0U, layer_});
    return static_cast<double>(draw >> 11) * 0x1p-53 <
           (site_.in_encoder ? dropout.rates.encoder_layer : dropout.rates.decoder_layer);
  }
  Dropout DropoutOf(const Batch& batch) const {
    return site_.OutputDropout(batch, batch.dropout.rates.hidden);
  }

  Saved Run(const Batch& batch, Flow& flow) const {
    Saved saved;
    saved.normed_td = before_.Forward(flow.hidden_td, &saved.before,
                                      branch_.first().OperandType(flow.hidden_td.device()));
    const at::Tensor out_td = on_branch_.Forward(
        branch_.Forward(batch, saved.normed_td, flow, saved.branch), &saved.on_branch);
    flow.hidden_td = after_.Forward(DropoutOf(batch).InPlace(out_td, flow.hidden_td), &saved.after);
    return saved;
  }

  SublayerSite site_;
  uint64_t layer_;
  Norm before_;
  Branch branch_;
  Norm on_branch_;
  Norm after_;
};

}  // namespace muster

#pragma once

#include <utility>

#include "worker/trainer/layers/rms_norm.h"
#include "worker/trainer/layers/sublayer.h"

namespace muster {

// hidden += dropout(branch(norm(hidden))), where the branch is an Attention or a FeedForward.
template <typename Branch>
class Residual final : public Sublayer {
 public:
  Residual(const Blueprint& from, const NormSpec& norm)
      : site_(from.site),
        drops_(from.model.dropout.on_hidden),
        norm_(from.parameters, norm, from.model.width),
        branch_(from) {}

  std::any Forward(const Batch& batch, Flow& flow) const override { return Run(batch, flow); }

  void Backward(const Batch& batch, std::any kept, Flow& gradient) const override {
    auto saved = std::any_cast<Saved>(std::move(kept));
    const at::Tensor normed_gradient_td = branch_.Backward(
        batch, saved.normed_td, site_.OutputDropout(batch, drops_).Of(gradient.hidden_td),
        std::move(saved.branch), gradient);
    norm_.Backward(saved.norm, normed_gradient_td, gradient.hidden_td);
  }

  void Decode(const DecodingStep& step, Flow& flow, SublayerCache& cache) const override {
    flow.hidden_td.add_(branch_.Decode(step, norm_.Forward(flow.hidden_td), flow, cache));
  }

  void Read(const Batch& batch, Flow& flow, SublayerCache& cache) const override {
    const Saved saved = Run(batch, flow);
    if (!site_.in_encoder) cache = Branch::CacheOf(saved.branch);
  }

 private:
  struct Saved {
    RmsNorm::Saved norm;
    at::Tensor normed_td;
    typename Branch::Saved branch;
  };

  Saved Run(const Batch& batch, Flow& flow) const {
    Saved saved;
    saved.normed_td = norm_.Forward(flow.hidden_td, &saved.norm);
    flow.hidden_td =
        site_.OutputDropout(batch, drops_)
            .InPlace(branch_.Forward(batch, saved.normed_td, flow, saved.branch), flow.hidden_td);
    return saved;
  }

  SublayerSite site_;
  bool drops_;
  RmsNorm norm_;
  Branch branch_;
};

}  // namespace muster

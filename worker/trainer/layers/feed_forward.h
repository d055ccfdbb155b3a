#pragma once

#include <memory>

#include "worker/trainer/layers/sublayer.h"

namespace muster {

// out(dropout(activation(in(x)) × gate(x))). It is a branch of a Residual, as Attention is.
class FeedForward {
 public:
  struct Saved {
    at::Tensor in_tf;
    at::Tensor gate_tf;  // Undefined if there is no gate.
    at::Tensor activated_tf;
  };

  explicit FeedForward(const Blueprint& from);

  at::Tensor Forward(const Batch& batch, const at::Tensor& x_td, const Flow& /*flow*/,
                     Saved& saved) const {
    return Apply(x_td, DropoutOf(batch), saved);
  }
  at::Tensor Backward(const Batch& batch, const at::Tensor& x_td, const at::Tensor& out_gradient_td,
                      Saved saved, Flow& gradient) const;
  at::Tensor Decode(const DecodingStep& /*step*/, const at::Tensor& x_rd, const Flow& /*flow*/,
                    SublayerCache& /*cache*/) const {
    Saved discarded;
    return Apply(x_rd, {}, discarded);
  }
  static SublayerCache CacheOf(const Saved& /*saved*/) { return {}; }

 private:
  Dropout DropoutOf(const Batch& batch) const {
    return features_.PartOf(site_.InnerDropout(batch, drops_));
  }
  at::Tensor Apply(const at::Tensor& x_td, const Dropout& dropout, Saved& saved) const;

  SublayerSite site_;
  bool drops_;
  Activation activation_;
  Units features_;
  std::unique_ptr<Linear> in_, gate_, out_;
};

}  // namespace muster

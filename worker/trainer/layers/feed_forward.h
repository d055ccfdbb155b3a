#pragma once

#include <vector>

#include "worker/trainer/layers/projection.h"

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

  const Projection& first() const { return matrices_.front(); }
  const Projection& last() const { return matrices_.back(); }

  at::Tensor Forward(const Batch& batch, const at::Tensor& x_td, const Flow& /*flow*/,
                     Saved& saved) const {
    return Apply(&batch, x_td, saved);
  }
  at::Tensor Backward(const Batch& batch, const at::Tensor& x_td, const at::Tensor& out_gradient_td,
                      Saved saved, Flow& gradient) const;
  at::Tensor Decode(const DecodingStep& /*step*/, const at::Tensor& x_rd, const Flow& /*flow*/,
                    SublayerCache& /*cache*/) const {
    Saved discarded;
    return Apply(nullptr, x_rd, discarded);
  }
  static SublayerCache CacheOf(const Saved& /*saved*/) { return {}; }

 private:
  bool IsGated() const { return matrices_.size() == 3; }
  Projections Inputs() const {
    return IsGated() ? Projections({&matrices_[0], &matrices_[1]}) : Projections({&matrices_[0]});
  }
  Dropout DropoutOf(const Batch& batch) const {
    return features_.PartOf(site_.InnerDropout(batch, batch.dropout.rates.activation));
  }
  at::Tensor Apply(const Batch* batch, const at::Tensor& x_td, Saved& saved) const;

  SublayerSite site_;
  Activation activation_;
  Units features_;
  std::vector<Projection> matrices_;  // In, any gate, and out.
};

}  // namespace muster

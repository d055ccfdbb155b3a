#include "worker/trainer/layers/feed_forward.h"

#include <utility>

#include "worker/trainer/kernels/activation.h"

namespace muster {

FeedForward::FeedForward(const Blueprint& from)
    : site_(from.site),
      drops_(from.model.dropout.on_activation),
      activation_(from.sublayer.feed_forward->activation),
      features_(from.operations.MakeUnits(from.sublayer.feed_forward->features)) {
  const auto matrices = from.sublayer.feed_forward->Matrices(from.model.width);
  in_ = from.MakeLinear(matrices.front());
  if (from.sublayer.feed_forward->gate) gate_ = from.MakeLinear(matrices[1]);
  out_ = from.MakeLinear(matrices.back());
}

at::Tensor FeedForward::Apply(const at::Tensor& x_td, const Dropout& dropout, Saved& saved) const {
  saved.in_tf = in_->Forward(x_td);
  if (gate_) saved.gate_tf = gate_->Forward(x_td);
  saved.activated_tf = GatedActivation{activation_, saved.in_tf, saved.gate_tf, dropout}.Forward();
  return features_.Sum(out_->Forward(saved.activated_tf));
}

at::Tensor FeedForward::Backward(const Batch& batch, const at::Tensor& x_td,
                                 const at::Tensor& out_gradient_td, Saved saved,
                                 Flow& /*gradient*/) const {
  at::Tensor gradient_tf;
  out_->Backward(std::exchange(saved.activated_tf, {}), out_gradient_td, gradient_tf);
  const at::Tensor gate_gradient_tf = GatedActivation{activation_, std::move(saved.in_tf),
                                                      std::move(saved.gate_tf), DropoutOf(batch)}
                                          .Backward(gradient_tf);
  at::Tensor x_gradient_td;
  in_->Backward(x_td, gradient_tf, x_gradient_td);
  if (gate_) gate_->Backward(x_td, gate_gradient_tf, x_gradient_td);
  return features_.Sum(x_gradient_td);
}

}  // namespace muster

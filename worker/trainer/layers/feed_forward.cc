#include "worker/trainer/layers/feed_forward.h"

#include <utility>

#include "worker/trainer/kernels/activation.h"

namespace muster {

FeedForward::FeedForward(const Blueprint& from)
    : site_(from.site),
      activation_(from.sublayer.feed_forward->activation),
      features_(from.operations.MakeUnits(from.sublayer.feed_forward->features)) {
  const auto matrices = from.sublayer.feed_forward->Matrices(from.model.width);
  for (size_t i = 0; i < matrices.size(); ++i) matrices_.emplace_back(from, matrices, i, features_);
}

at::Tensor FeedForward::Apply(const Batch* batch, const at::Tensor& x_td, Saved& saved) const {
  const at::ScalarType type = last().OperandType(x_td.device());
  const std::vector<at::Tensor> inputs = Inputs().Forward(batch, x_td, type);
  saved.in_tf = inputs[0];
  if (IsGated()) saved.gate_tf = inputs[1];
  saved.activated_tf = GatedActivation{activation_, saved.in_tf, saved.gate_tf,
                                       batch == nullptr ? Dropout() : DropoutOf(*batch)}
                           .Forward();
  return matrices_.back().Forward(batch, saved.activated_tf);
}

at::Tensor FeedForward::Backward(const Batch& batch, const at::Tensor& x_td,
                                 const at::Tensor& out_gradient_td, Saved saved,
                                 Flow& /*gradient*/) const {
  at::Tensor gradient_tf;
  matrices_.back().Backward(batch, std::exchange(saved.activated_tf, {}), out_gradient_td,
                            gradient_tf, saved.in_tf.scalar_type());
  GatedActivation{activation_, saved.in_tf, saved.gate_tf, DropoutOf(batch)}.Backward(
      std::exchange(gradient_tf, {}));
  at::Tensor x_gradient_td;
  Inputs().Backward(batch, x_td, {saved.in_tf, saved.gate_tf}, x_gradient_td);
  return features_.Sum(x_gradient_td);
}

}  // namespace muster

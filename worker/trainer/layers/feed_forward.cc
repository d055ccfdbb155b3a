#include "worker/trainer/layers/feed_forward.h"

namespace muster {

at::Tensor FeedForwardLayers::Forward(const at::Tensor& x_td, const Dropout& dropout,
                                      Tape& tape) const {
  const GatedActivation inner{activation, tape.Push(in->Forward(x_td)),
                              tape.Push(gate ? gate->Forward(x_td) : at::Tensor()),
                              features.PartOf(dropout)};
  return features.Sum(out->Forward(tape.Push(inner.Forward())));
}

at::Tensor FeedForwardLayers::Backward(const at::Tensor& x_td, const at::Tensor& out_gradient_td,
                                       const Dropout& dropout, Tape& tape) const {
  at::Tensor gradient_tf;
  out->Backward(tape.Pop(), out_gradient_td, gradient_tf);
  const at::Tensor gate_tf = tape.Pop();
  const at::Tensor gate_gradient_tf =
      GatedActivation{activation, tape.Pop(), gate_tf, features.PartOf(dropout)}.Backward(
          gradient_tf);
  at::Tensor x_gradient_td;
  in->Backward(x_td, gradient_tf, x_gradient_td);
  if (gate) gate->Backward(x_td, gate_gradient_tf, x_gradient_td);
  return features.Sum(x_gradient_td);
}

}  // namespace muster

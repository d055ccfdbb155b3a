#include "worker/trainer/kernels/activation.h"

#include <ATen/ops/empty_like.h>

#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

GateArgs ArgsOf(const GatedActivation& in) {
  return {in.x_tf.size(0),    in.x_tf.size(1),       in.activation,
          NumbersOf(in.x_tf), NumbersOf(in.gate_tf), in.dropout.Args()};
}

}  // namespace

at::Tensor GatedActivation::Forward() const {
  at::Tensor out_tf = at::empty_like(x_tf);
  KernelsFor(x_tf).Gate(ArgsOf(*this), NumbersOf(out_tf));
  return out_tf;
}

at::Tensor GatedActivation::Backward(const at::Tensor& gradient_tf) const {
  at::Tensor gate_gradient_tf = gate_tf.defined() ? at::empty_like(x_tf) : at::Tensor();
  KernelsFor(x_tf).GateBackward(ArgsOf(*this), NumbersOf(gradient_tf), NumbersOf(gate_gradient_tf));
  return gate_gradient_tf;
}

}  // namespace muster

#include "worker/trainer/kernels/activation.h"

#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

GateArgs ArgsOf(const GatedActivation& in) {
  TORCH_INTERNAL_ASSERT(!in.gate_tf.defined() || in.gate_tf.stride(0) == in.x_tf.stride(0));
  return {in.x_tf.size(0),           in.x_tf.size(1),   in.activation,    NumbersOfRows(in.x_tf),
          NumbersOfRows(in.gate_tf), in.x_tf.stride(0), in.dropout.Args()};
}

}  // namespace

at::Tensor GatedActivation::Forward() const {
  at::Tensor out_tf = x_tf.new_empty(x_tf.sizes());
  KernelsFor(x_tf).Gate(ArgsOf(*this), NumbersOf(out_tf));
  return out_tf;
}

void GatedActivation::Backward(const at::Tensor& out_gradient_tf) const {
  KernelsFor(x_tf).GateBackward(ArgsOf(*this), NumbersOf(out_gradient_tf));
}

}  // namespace muster

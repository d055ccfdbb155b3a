#include "worker/trainer/kernels/rotation.h"

#include "worker/trainer/kernels/dispatch.h"

namespace muster {

at::Tensor Rotate(const at::Tensor& x_te, const at::Tensor& rotation, double scale,
                  bool backwards) {
  if (!rotation.defined()) return scale == 1 ? x_te : x_te.mul_(scale);
  const int64_t rows = x_te.size(0);
  const int64_t half = rotation.size(3);
  KernelsFor(x_te).Rotate({rows, x_te.size(1), x_te.stride(0), half, NumbersOfRows(x_te),
                           Data(rotation), Data(rotation) + rows * half, static_cast<float>(scale),
                           static_cast<float>(backwards ? -scale : scale)});
  return x_te;
}

}  // namespace muster

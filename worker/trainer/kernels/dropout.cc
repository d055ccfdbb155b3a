#include "worker/trainer/kernels/dropout.h"

#include <ATen/ops/empty_like.h>

#include "worker/trainer/kernels/dispatch.h"

namespace muster {

at::Tensor Dropout::Of(const at::Tensor& x, at::ScalarType type) const {
  if (rate == 0 && type == x.scalar_type()) return x;
  at::Tensor out = at::empty_like(x, type);
  KernelsFor(x).Drop({x.size(0), x.size(1), NumbersOf(x), {}, NumbersOf(out), Args()});
  return out;
}

at::Tensor Dropout::InPlace(const at::Tensor& x, const at::Tensor& residual) const {
  if (rate != 0 || residual.defined())
    KernelsFor(x).Drop(
        {x.size(0), x.size(1), NumbersOf(x), NumbersOf(residual), NumbersOf(x), Args()});
  return x;
}

DropoutArgs Dropout::Args() const {
  if (rate == 0) return {};
  return {Data<int64_t>(keys_s),
          Data<int64_t>(rows->device_offsets),
          Data<int64_t>(rows->sequence_t),
          sublayer,
          site,
          static_cast<uint32_t>(rate * 0x1p32),
          static_cast<float>(1 / (1 - rate)),
          first,
          whole};
}

}  // namespace muster

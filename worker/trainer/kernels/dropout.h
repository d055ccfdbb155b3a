#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/packing.h"

namespace muster {

// Dropout at one site of the model, for the examples of a batch. The mask is a hash of the
// example's key, the site and the element's index within that example, so it needs no storage, no
// packing changes it, and the backward pass applies the same call to the gradient.
struct Dropout {
  double rate = 0;
  at::Tensor keys_s;
  const Packing* rows = nullptr;
  uint64_t sublayer = 0;  // With `site`, unique in the model.
  uint64_t site = 0;
  int64_t first = 0;  // These two are as in DropoutArgs.
  int64_t whole = 0;

  // These two may return x itself.
  at::Tensor Of(const at::Tensor& x) const { return Of(x, x.scalar_type()); }
  at::Tensor Of(const at::Tensor& x, at::ScalarType type) const;
  // Makes x into residual + dropout(x), and returns it. `residual` may be undefined.
  at::Tensor InPlace(const at::Tensor& x, const at::Tensor& residual = {}) const;

  DropoutArgs Args() const;
};

}  // namespace muster

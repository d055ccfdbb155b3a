#pragma once

#include <optional>

#include "worker/trainer/layers/sublayer.h"

namespace muster {

class AbsolutePositions {
 public:
  AbsolutePositions(const Blueprint& from, const AbsolutePositionsSpec& spec);

  at::Tensor Forward(const at::Tensor& positions_t) const;
  void Backward(const at::Tensor& positions_t, const at::Tensor& out_gradient_td) const;

 private:
  int64_t first_;
  int64_t width_;
  std::optional<Parameters::Handle> table_;
  at::Tensor frequencies_;  // If there is no table.
};

}  // namespace muster

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "worker/trainer/layers/sublayer.h"

namespace muster {

// One of a layer's matrices, with any bias. If its inputs are the layer's units, its output is the
// sum over all ranks' units.
class Projection {
 public:
  // `number` tells it from its sublayer's other matrices.
  Projection(const Blueprint& from, const std::vector<MatrixSpec>& matrices, size_t number,
             Units units);

  Precision precision() const { return matrix_->precision(); }
  // The type in which it reads an input or a gradient with no conversion.
  at::ScalarType OperandType(at::Device device) const {
    return muster::OperandType(matrix_->precision(), device);
  }
  // With no batch there is no dropout. `type` is that of the result, in both directions.
  at::Tensor Forward(const Batch* batch, const at::Tensor& x,
                     at::ScalarType type = at::kFloat) const;
  // Adds to `x_gradient`, or defines it.
  void Backward(const Batch& batch, const at::Tensor& x, const at::Tensor& out_gradient,
                at::Tensor& x_gradient, at::ScalarType type = at::kFloat) const;

 private:
  friend class Projections;

  Dropout AdapterDropout(const Batch& batch) const;

  SublayerSite site_;  // Of the tokens that it reads.
  uint64_t number_;
  Units units_;
  int64_t inputs_in_unit_ = 0;  // 0 unless its inputs are the units.
  int64_t outputs_ = 0;         // This rank's, if they are the units.
  std::unique_ptr<Linear> matrix_;
  std::optional<Parameters::Handle> bias_;
};

// Projections of one input onto a layer's units. Where their matrices are plain and follow each
// other in memory, one product serves all, and the outputs are parts of its rows.
class Projections {
 public:
  // They must outlive it, and it must not outlive a pass through their sublayer.
  explicit Projections(std::vector<const Projection*> parts);

  std::vector<at::Tensor> Forward(const Batch* batch, const at::Tensor& x,
                                  at::ScalarType type = at::kFloat) const;
  // Adds to `x_gradient`, or defines it.
  void Backward(const Batch& batch, const at::Tensor& x, at::TensorList out_gradients,
                at::Tensor& x_gradient) const;

 private:
  std::vector<const Projection*> parts_;
  std::unique_ptr<Linear> joined_;  // Null if each has its own product.
  std::optional<Parameters::Handle> joined_bias_;
};

}  // namespace muster

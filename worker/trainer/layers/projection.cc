#include "worker/trainer/layers/projection.h"

#include <utility>

namespace muster {

Projection::Projection(const Blueprint& from, const std::vector<MatrixSpec>& matrices,
                       size_t number, Units units)
    : site_(from.site), number_(number), units_(std::move(units)) {
  const auto& [weight, outputs, inputs, reads_memory] = matrices.at(number);
  site_.in_encoder |= reads_memory;
  if (inputs.units > 0) inputs_in_unit_ = inputs.size / inputs.units;
  matrix_ =
      from.operations.MakeLinear(from.parameters, {.name = weight.name,
                                                   .shape = {outputs.size, inputs.size},
                                                   .initial_deviation = weight.initial_deviation,
                                                   .group = from.site.group(),
                                                   .overflows_fp16 = weight.overflows_fp16,
                                                   .units = {outputs.units, inputs.units}});
  if (!weight.biased) return;
  bias_ = from.parameters.Declare({.name = BiasName(weight.name),
                                   .shape = {outputs.size},
                                   .group = from.site.group(),
                                   .decays = false,
                                   .units = {outputs.units, 0}});
}

Dropout Projection::AdapterDropout(const Batch& batch) const {
  const Dropout dropout = site_.AdapterDropout(batch, number_);
  return inputs_in_unit_ > 0 ? units_.PartOf(dropout, inputs_in_unit_) : dropout;
}

at::Tensor Projection::Forward(const Batch* batch, const at::Tensor& x, at::ScalarType type) const {
  at::Tensor out = matrix_->Forward(x, batch == nullptr ? Dropout() : AdapterDropout(*batch), type);
  if (inputs_in_unit_ > 0) units_.Sum(out);
  if (bias_) out.add_(bias_->Weight());
  return out;
}

void Projection::Backward(const Batch& batch, const at::Tensor& x, const at::Tensor& out_gradient,
                          at::Tensor& x_gradient, at::ScalarType type) const {
  if (bias_) bias_->AddColumnSums(out_gradient);
  matrix_->Backward(x, AdapterDropout(batch), out_gradient, x_gradient, type);
}

}  // namespace muster

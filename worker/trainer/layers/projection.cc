#include "worker/trainer/layers/projection.h"

#include <ATen/ops/cat.h>

#include <ranges>
#include <utility>

namespace muster {
namespace {

// With no copy, if they are still the parts of the rows that a forward pass gave.
at::Tensor SideBySide(at::TensorList parts) {
  const at::Tensor& first = parts.front();
  int64_t columns = 0;
  for (const at::Tensor& part : parts) {
    if (!part.is_alias_of(first) || part.storage_offset() != first.storage_offset() + columns)
      return at::cat(parts, 1);
    columns += part.size(1);
  }
  return first.as_strided({first.size(0), columns}, first.strides());
}

}  // namespace

Projection::Projection(const Blueprint& from, const std::vector<MatrixSpec>& matrices,
                       size_t number, Units units)
    : site_(from.site), number_(number), units_(std::move(units)) {
  const auto& [weight, outputs, inputs, reads_memory] = matrices.at(number);
  site_.in_encoder |= reads_memory;
  if (inputs.units > 0) inputs_in_unit_ = inputs.size / inputs.units;
  if (outputs.units > 0) outputs_ = outputs.size / outputs.units * units_.count;
  const Rows rows = site_.in_encoder ? Rows::kSources : Rows::kTargets;
  matrix_ =
      from.operations.MakeLinear(from.parameters, {.name = weight.name,
                                                   .shape = {outputs.size, inputs.size},
                                                   .initial_deviation = weight.initial_deviation,
                                                   .group = from.site.group(),
                                                   .overflows_fp16 = weight.overflows_fp16,
                                                   .units = {outputs.units, inputs.units},
                                                   .rows = rows});
  if (!weight.biased) return;
  bias_ = from.parameters.Declare({.name = BiasName(weight.name),
                                   .shape = {outputs.size},
                                   .group = from.site.group(),
                                   .decays = false,
                                   .bias = true,
                                   .units = {outputs.units, 0},
                                   .rows = rows});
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

Projections::Projections(std::vector<const Projection*> parts) : parts_(std::move(parts)) {
  joined_bias_ = parts_[0]->bias_;
  for (const Projection* part : parts_ | std::views::drop(1)) {
    if (joined_bias_.has_value() != part->bias_.has_value()) return;
    if (!joined_bias_ || !part->bias_) continue;
    joined_bias_ = joined_bias_->JoinedWith(*part->bias_);
    if (!joined_bias_) return;
  }
  for (size_t i = 1; i < parts_.size() && (i == 1 || joined_); ++i)
    joined_ = (i == 1 ? *parts_[0]->matrix_ : *joined_).JoinedWith(*parts_[i]->matrix_);
}

std::vector<at::Tensor> Projections::Forward(const Batch* batch, const at::Tensor& x,
                                             at::ScalarType type) const {
  std::vector<at::Tensor> outputs;
  const at::Tensor all = joined_ ? joined_->Forward(x, {}, type) : at::Tensor();
  if (joined_ && joined_bias_) all.add_(joined_bias_->Weight());
  int64_t first = 0;
  for (const Projection* part : parts_) {
    outputs.push_back(joined_ ? all.narrow(1, first, part->outputs_)
                              : part->Forward(batch, x, type));
    first += part->outputs_;
  }
  return outputs;
}

void Projections::Backward(const Batch& batch, const at::Tensor& x, at::TensorList out_gradients,
                           at::Tensor& x_gradient) const {
  if (joined_) {
    const at::Tensor all = SideBySide(out_gradients);
    if (joined_bias_) joined_bias_->AddColumnSums(all);
    return joined_->Backward(x, {}, all, x_gradient, at::kFloat);
  }
  for (size_t i = 0; i < parts_.size(); ++i)
    parts_[i]->Backward(batch, x, out_gradients[i].contiguous(), x_gradient);
}

}  // namespace muster

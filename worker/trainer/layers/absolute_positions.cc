#include "worker/trainer/layers/absolute_positions.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <cmath>
#include <numbers>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/portable_math.h"
#include "worker/trainer/kernels/tokens.h"

namespace muster {

// Each kind of sinusoid is computed in the precision that Transformers has for it, since far
// positions show the difference.
AbsolutePositions::AbsolutePositions(const Blueprint& from, const AbsolutePositionsSpec& spec)
    : first_(spec.first), width_(from.model.width) {
  const double span = -std::log(10'000.0);
  if (spec.kind == AbsolutePositionsSpec::Kind::kLearned) {
    table_ = from.parameters.Declare({.name = spec.table.name,
                                      .shape = {spec.rows, width_},
                                      .initial_deviation = spec.table.initial_deviation,
                                      .group = from.site.group()});
  } else if (spec.kind == AbsolutePositionsSpec::Kind::kFairseqSinusoids) {
    const int64_t half = width_ / 2;
    frequencies_ = Powers(std::numbers::e,
                          at::arange(half, at::kFloat).mul(span / static_cast<double>(half - 1)));
  } else {
    frequencies_ =
        Powers(std::numbers::e,
               at::arange(0, width_, 2, at::kDouble).mul(span / static_cast<double>(width_)));
  }
}

at::Tensor AbsolutePositions::Forward(const at::Tensor& positions_t) const {
  const at::Tensor rows_t = positions_t.add(first_);
  if (table_) return table_->Weight().index_select(0, rows_t).to(at::kFloat);
  const at::Tensor angles =
      rows_t.to(frequencies_.scalar_type()).unsqueeze(1).mul(Upload(frequencies_, rows_t.device()));
  // An odd width leaves one kind a column short, and the other with one too many.
  return at::cat({Sines(angles), Cosines(angles), angles.new_zeros({angles.size(0), 1})}, 1)
      .narrow(1, 0, width_)
      .to(at::kFloat);
}

void AbsolutePositions::Backward(const at::Tensor& positions_t,
                                 const at::Tensor& out_gradient_td) const {
  if (!table_ || !table_->Gradient().defined()) return;
  table_->AddGradient(positions_t.size(0), [&](Extent tokens, const at::Tensor& gradient) {
    AddRows(gradient, tokens.In(positions_t).add(first_), tokens.In(out_gradient_td));
  });
}

}  // namespace muster

// A TransformerSpec without its names, so that sublayers which cost the same compare equal.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "common/job/parallelism.h"
#include "common/models/transformer_spec.h"

namespace muster {

struct MatrixShape {
  std::string module;  // As model.lora.modules names it.
  int64_t outputs = 0;
  int64_t inputs = 0;
  bool reads_memory = false;

  double size() const { return static_cast<double>(outputs * inputs); }
  auto operator<=>(const MatrixShape&) const = default;
};

struct SublayerShape {
  using Kind = SublayerSpec::Kind;

  Kind kind = Kind::kInput;
  bool in_encoder = false;
  int64_t heads = 0;  // These three are 0 unless it attends.
  int64_t key_heads = 0;
  int64_t head_width = 0;
  std::vector<MatrixShape> matrices;
  int64_t other_weights = 0;  // Its biases and learned positions.
  int64_t other_norms = 0;    // The widths of its norms but the first, whose inputs it also keeps.

  auto operator<=>(const SublayerShape&) const = default;
};

// The sublayers as the largest of this many tensor ranks has them.
std::vector<SublayerShape> ShapesOf(const TransformerSpec& model, int tensor_ranks = 1);
// Of all but the norms and position biases, which are less than a thousandth.
double CountParameters(const TransformerSpec& model);
// Why the model has too few heads or layers for a layout, with the way out; empty if it hasn't.
std::string WhyIndivisible(const TransformerSpec& model, const Parallelism& layout);

}  // namespace muster

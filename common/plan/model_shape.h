// A model's sizes, for those who plan a job and don't link LibTorch. A test holds it to the
// trainer's own models.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/job/parallelism.h"

namespace muster {

struct SublayerShape {
  enum class Kind : uint8_t { kInput, kAttention, kCrossAttention, kFeedForward, kOutput };

  Kind kind = Kind::kInput;
  bool in_encoder = false;

  auto operator<=>(const SublayerShape&) const = default;
};

struct MatrixShape {
  std::string module;  // As model.lora.modules names it.
  int64_t outputs = 0;
  int64_t inputs = 0;
  bool reads_memory = false;  // Its input is the encoder's output.

  double size() const { return static_cast<double>(outputs * inputs); }
};

struct ModelShape {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_width = 0;
  int64_t inner_features = 0;
  bool gated = true;
  bool tied_head = false;
  bool decoder_only = false;
  std::vector<SublayerShape> sublayers;

  // Throws kInvalid.
  static ModelShape FromConfig(const Json& config);

  std::vector<MatrixShape> MatricesOf(SublayerShape sublayer) const;
  // Of the vocabulary and the matrices, which is all but a ten-thousandth.
  double Parameters() const;
  // The layers as the largest of this many tensor ranks has them.
  ModelShape OfTensorRank(int tensor_ranks) const;
  // Why the model has too few heads or layers for a layout, with the way out; empty if it hasn't.
  std::string WhyIndivisible(const Parallelism& layout) const;
};

}  // namespace muster

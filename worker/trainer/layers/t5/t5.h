// mT5, T5 v1.1 and the original T5.
#pragma once

#include <cstdint>
#include <memory>

#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/layers/model.h"

namespace muster {

struct T5Config {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t head_width = 0;
  int64_t feed_forward_width = 0;
  int64_t encoder_layers = 0;
  int64_t decoder_layers = 0;
  int64_t position_buckets = 32;
  int64_t max_distance = 128;
  Activation activation = Activation::kGeluTanh;
  bool gated = true;
  bool tied_head = false;
  bool scale_output = false;  // By 1 / sqrt(width), as the original T5 does.
  double norm_epsilon = 1e-6;
  double initializer_factor = 1;
  int32_t decoder_start = 0;
};

// The parameters are declared, and not yet allocated.
std::unique_ptr<Model> BuildT5(const T5Config& config, const Operations& operations);

}  // namespace muster

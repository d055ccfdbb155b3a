// Llama and Mistral.
#pragma once

#include <cstdint>
#include <memory>

#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/layers/llama/rotary.h"
#include "worker/trainer/layers/model.h"

namespace muster {

struct LlamaConfig {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;  // Each serves a run of heads / key_heads.
  int64_t head_width = 0;
  int64_t feed_forward_width = 0;
  int64_t layers = 0;
  int64_t window = INT64_MAX;  // The most tokens that one attends to, itself among them.
  int64_t padding_token = -1;  // As in Transformers, reading it gives its row no gradient.
  RotaryConfig rotary;
  Activation activation = Activation::kSilu;
  bool tied_head = false;
  double norm_epsilon = 1e-6;
  double initial_deviation = 0.02;
};

// The parameters are declared, and not yet allocated.
std::unique_ptr<Model> BuildLlama(const LlamaConfig& config, const Operations& operations);

}  // namespace muster

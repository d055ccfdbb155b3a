#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/models/transformer_spec.h"
#include "worker/trainer/kernels/packing.h"

namespace muster {

struct Sequences {
  at::Tensor ids_t;
  at::Tensor positions_t;  // Each token's place in its sequence.
  Packing packing;
};

// The model reads the source, and its loss is on the target. Neither is empty.
struct TokenizedExample {
  std::span<const int32_t> source;
  std::span<const int32_t> target;
  uint64_t dropout_key = 0;
  std::optional<int32_t> decoder_start;  // In place of the model's.
};

struct StepDropout {
  DropoutRates rates;
  uint64_t layers_key = 0;  // It decides which layers LayerDrop skips.
};

// The examples that a rank works on at once.
struct Batch {
  Sequences source;  // The encoder's input.
  Sequences target;  // The decoder's input: the labels shifted right, after any source.
  at::Tensor labels_t;
  std::vector<int64_t> label_offsets = {0};  // As in Packing.
  StepDropout dropout;
  at::Tensor dropout_keys_s;
  int64_t tokens = 0;        // Of all sources and targets.
  at::Tensor labelled;       // With no encoder: which of the decoder's tokens have a label.
  bool has_parcels = false;  // Their gradients must be the same in any other batch.

  // With no `decoder_start` there is no encoder, and a source and its target are one sequence.
  static Batch Pack(std::span<const TokenizedExample> examples,
                    std::optional<int32_t> decoder_start, const StepDropout& dropout,
                    at::Device device);
};

}  // namespace muster

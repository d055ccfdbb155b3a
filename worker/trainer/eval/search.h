// Finds what a model would write: by greedy search, beam search or sampling.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "worker/trainer/layers/decoder.h"

namespace muster {

struct SearchOptions {
  int32_t end_token = 1;
  int64_t max_tokens = 1;  // The end token included.
  int64_t beams = 1;
  double length_penalty = 1;
  double temperature = 0;  // Above 0, tokens are sampled, with one beam.
  int64_t top_k = 0;
  double top_p = 1;
};

// Returns each example's tokens, ending with the end token unless they were cut off. Greedy and
// beam search choose as Transformers' `generate` does. `keys` seeds each example's samples.
// `on_token` is called between positions, and may throw.
std::vector<Tokens> Search(const Model& model, std::span<const Tokens> sources,
                           const SearchOptions& options, std::span<const uint64_t> keys,
                           const std::function<void()>& on_token);

}  // namespace muster

// Finds what a model would write: by greedy search, beam search or sampling.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "common/job/search_options.h"
#include "worker/trainer/layers/decoder.h"
#include "worker/trainer/text/languages.h"

namespace muster {

struct SearchInput {
  Tokens source;
  Opening opening;   // Its forced token takes the place of the options'.
  uint64_t key = 0;  // It seeds any samples.
};

// Returns each example's tokens, ending with an end token unless they were cut off. Greedy and beam
// search choose as Transformers' `generate` does. `on_token` is called between positions, and may
// throw.
std::vector<Tokens> Search(const Model& model, std::span<const SearchInput> inputs,
                           const SearchOptions& options, const std::function<void()>& on_token);

}  // namespace muster

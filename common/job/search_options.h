// How a model's outputs are searched for, and the generation_config.json that says the same.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/job/settings.h"

namespace muster {

inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// Each means what it does in Transformers.
struct SearchOptions {
  std::vector<int32_t> end_tokens = {1};
  int64_t max_tokens = 1;  // The end token included.
  int64_t min_tokens = 0;  // Without it.
  int64_t beams = 1;
  double length_penalty = 1;
  bool early_stopping = false;
  double temperature = 0;  // Above 0, tokens are sampled, with one beam.
  int64_t top_k = 0;
  double top_p = 1;
  int64_t no_repeat_ngram_size = 0;
  double repetition_penalty = 1;
  std::vector<int32_t> banned_tokens;
  bool renormalizes = false;  // After the last three have changed the scores.
  std::optional<int32_t> forced_first, forced_last;
};

// The job's settings, and where it has none, those of `model`, which is a generation_config.json or
// an empty object. That never turns sampling on. Throws kInvalid for a setting that Muster lacks.
SearchOptions SearchOptionsOf(const GenerationSettings& job, const Json& model,
                              int64_t vocabulary_size);
// The keys of such a file that name end tokens.
std::vector<int32_t> EndTokensIn(const Json& generation_config, int64_t vocabulary_size);

// `special_ids` has any bos_token_id, pad_token_id and decoder_start_token_id.
Json GenerationConfigOf(const SearchOptions& options, const Json& special_ids);

}  // namespace muster

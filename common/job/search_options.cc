#include "common/job/search_options.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/models/config_reader.h"

namespace muster {
namespace {

// One id, or a list of them.
std::vector<int32_t> TokenIdsIn(const Json& given, const char* key, int64_t vocabulary_size) {
  std::vector<int32_t> ids;
  for (const Json& id : given) {
    if (!id.is_number_integer() || id < 0 || id >= vocabulary_size)
      FailInvalid("{}: {} has {}, which is no token of this model; correct it",
                  kGenerationConfigFile, key, Quoted(id.dump()));
    ids.push_back(id);
  }
  return ids;
}

void RefuseOtherSearches(const Json& model) {
  // Each with the value at which it does nothing.
  const Json unused = {{"begin_suppress_tokens", Json::array()},
                       {"encoder_no_repeat_ngram_size", 0},
                       {"encoder_repetition_penalty", 1},
                       {"exponential_decay_length_penalty", nullptr},
                       {"force_words_ids", nullptr},
                       {"guidance_scale", 1},
                       {"num_beam_groups", 1},
                       {"penalty_alpha", 0},
                       {"sequence_bias", nullptr},
                       {"stop_strings", nullptr}};
  for (const auto& [key, nothing] : unused.items()) {
    if (const Json given = model.value(key, Json()); !given.is_null() && given != nothing)
      FailInvalid("{}: this version has no {}; remove it from a copy of the model",
                  kGenerationConfigFile, key);
  }
}

void ReadTokens(const Json& model, int64_t vocabulary_size, SearchOptions& options) {
  const auto ids_of = [&](const char* key) {
    return TokenIdsIn(model.value(key, Json()), key, vocabulary_size);
  };
  if (const auto ids = ids_of("forced_bos_token_id"); !ids.empty()) options.forced_first = ids[0];
  if (const auto ids = ids_of("forced_eos_token_id"); !ids.empty()) options.forced_last = ids[0];
  options.banned_tokens = ids_of("suppress_tokens");
  for (const Json& word : model.value("bad_words_ids", Json())) {
    const std::vector<int32_t> ids = TokenIdsIn(word, "bad_words_ids", vocabulary_size);
    if (ids.size() != 1)
      FailInvalid(
          "{}: this version has only single tokens in bad_words_ids; remove the others from a copy "
          "of the model",
          kGenerationConfigFile);
    options.banned_tokens.push_back(ids[0]);
  }
}

}  // namespace

SearchOptions SearchOptionsOf(const GenerationSettings& job, const Json& model,
                              int64_t vocabulary_size) {
  RefuseOtherSearches(model);
  const ConfigReader reader(model, kGenerationConfigFile);
  const auto left = [&](const char* key) { return std::ranges::count(job.from_model, key) > 0; };
  // A length counts the decoder's first input. In a model with no encoder it would count the whole
  // prompt, and say nothing of the reply.
  const bool counts_output = reader.Has("decoder_start_token_id");
  const auto tokens = [&](const char* new_tokens, const char* length, int64_t fallback,
                          int64_t least) {
    if (counts_output)
      fallback = std::max(reader.Size(length, fallback + 1, 0, INT32_MAX) - 1, least);
    return std::min<int64_t>(reader.Size(new_tokens, fallback, least, INT32_MAX), 16384);
  };
  SearchOptions options{
      .max_tokens = left("max_tokens") ? tokens("max_new_tokens", "max_length", job.max_tokens, 1)
                                       : job.max_tokens,
      .min_tokens = job.min_tokens ? *job.min_tokens : tokens("min_new_tokens", "min_length", 0, 0),
      .beams = left("beams") && job.temperature == 0 ? reader.Size("num_beams", job.beams, 1, 64)
                                                     : job.beams,
      .length_penalty = left("length_penalty")
                            ? reader.Number("length_penalty", job.length_penalty, -5, 5)
                            : job.length_penalty,
      .early_stopping =
          job.early_stopping ? *job.early_stopping : reader.Flag("early_stopping", false),
      .temperature = job.temperature,
      .top_k = job.top_k,
      .top_p = job.top_p,
      .no_repeat_ngram_size =
          job.no_repeat_ngram_size.value_or(reader.Size("no_repeat_ngram_size", 0, 0, 1000)),
      .repetition_penalty =
          job.repetition_penalty.value_or(reader.Number("repetition_penalty", 1, 0.01, 100)),
      .renormalizes = reader.Flag("renormalize_logits", false)};
  ReadTokens(model, vocabulary_size, options);
  return options;
}

std::vector<int32_t> EndTokensIn(const Json& generation_config, int64_t vocabulary_size) {
  std::vector<int32_t> ids;
  // A model that was made smaller often keeps the larger one's ids, which it can never write.
  for (const Json& id : generation_config.value("eos_token_id", Json())) {
    if (id.is_number_integer() && id >= 0 && id < vocabulary_size) ids.push_back(id);
  }
  return ids;
}

Json GenerationConfigOf(const SearchOptions& options, const Json& special_ids) {
  Json config = special_ids;
  config["eos_token_id"] =
      options.end_tokens.size() == 1 ? Json(options.end_tokens[0]) : Json(options.end_tokens);
  config["max_new_tokens"] = options.max_tokens;
  config["num_beams"] = options.beams;
  config["do_sample"] = options.temperature > 0;
  // Transformers warns of a setting that has no effect.
  if (options.beams > 1)
    config.update(
        {{"length_penalty", options.length_penalty}, {"early_stopping", options.early_stopping}});
  if (options.temperature > 0)
    config.update(
        {{"temperature", options.temperature}, {"top_k", options.top_k}, {"top_p", options.top_p}});
  if (options.min_tokens > 0)
    config["min_new_tokens"] = std::min(options.min_tokens, options.max_tokens);
  if (options.no_repeat_ngram_size > 0)
    config["no_repeat_ngram_size"] = options.no_repeat_ngram_size;
  if (options.repetition_penalty != 1) config["repetition_penalty"] = options.repetition_penalty;
  for (const int32_t token : options.banned_tokens)
    config["bad_words_ids"].push_back(Json::array({token}));
  if (options.renormalizes) config["renormalize_logits"] = true;
  if (options.forced_first) config["forced_bos_token_id"] = *options.forced_first;
  if (options.forced_last) config["forced_eos_token_id"] = *options.forced_last;
  return config;
}

}  // namespace muster

#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/layers/llama/llama.h"
#include "worker/trainer/weights/architecture.h"

namespace muster {
namespace {

void ReadYarn(const ConfigReader& rope, RotaryConfig& rotary) {
  rotary.scaling = RotaryConfig::Scaling::kYarn;
  rotary.slow_turns = rope.Number("beta_slow", 1, 1e-6, 1e6);
  rotary.fast_turns = rope.Number("beta_fast", 32, 1e-6, 1e6);
  rotary.whole_borders = rope.Flag("truncate", true);
  const auto growth = [&](double scale) { return 1 + 0.1 * scale * std::log(rotary.factor); };
  const double part = rope.Number("mscale", 0, 0, 1e3);
  const double whole = rope.Number("mscale_all_dim", 0, 0, 1e3);
  rotary.amplitude = rope.Number(
      "attention_factor", part > 0 && whole > 0 ? growth(part) / growth(whole) : growth(1), 0, 1e3);
}

// Transformers 5 has all of it in rope_parameters; older configs have rope_theta and rope_scaling.
RotaryConfig ReadRotary(const ConfigReader& given, Architecture& architecture) {
  const char* key = given.Has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const ConfigReader rope(given.json().value(key, Json()));
  const std::string type = rope.Text("rope_type", rope.Text("type", "default"));
  RotaryConfig rotary;
  rotary.base = rope.Number("rope_theta", given.Number("rope_theta", 1e4, 1, 1e15), 1, 1e15);
  rope.Number("partial_rotary_factor", given.Number("partial_rotary_factor", 1, 1, 1), 1, 1);
  // Dynamic scaling sets in past the trained length, and depends on a batch's longest sequence.
  architecture.refuses_longer = type == "dynamic";
  if (type == "default" || type == "dynamic") return rotary;

  const auto length = static_cast<double>(architecture.trained_length);
  rotary.trained_length = rope.Number("original_max_position_embeddings", length, 1, 1e12);
  rotary.factor = rope.Number("factor", length / rotary.trained_length, 1, 1e6);
  if (type == "linear") {
    rotary.scaling = RotaryConfig::Scaling::kLinear;
  } else if (type == "llama3") {
    rotary.scaling = RotaryConfig::Scaling::kLlama3;
    rotary.slow_turns = rope.Number("low_freq_factor", 1, 1e-6, 1e6);
    rotary.fast_turns = rope.Number("high_freq_factor", 4, rotary.slow_turns * 1.0001, 1e6);
  } else if (type == "yarn") {
    ReadYarn(rope, rotary);
  } else {
    FailInvalid("config.json: {} is {}; this version has linear, dynamic, llama3 and yarn", key,
                Quoted(type));
  }
  return rotary;
}

// With Transformers' defaults.
LlamaConfig ReadLlamaConfig(const ConfigReader& given, bool mistral) {
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (!mistral && given.Flag(key, false))
      FailInvalid("config.json: {} is true, and this version has no biases; choose another model",
                  key);
  }
  LlamaConfig config;
  config.vocabulary = given.Size("vocab_size", 32000, 2, 1 << 24);
  config.width = given.Size("hidden_size", 4096, 1, 1 << 17);
  config.feed_forward_width = given.Size("intermediate_size", mistral ? 14336 : 11008, 1, 1 << 20);
  config.layers = given.Size("num_hidden_layers", 32, 1, 1024);
  config.heads = given.Size("num_attention_heads", 32, 1, 1024);
  const bool mistrals_own = mistral && !given.json().contains("num_key_value_heads");
  config.key_heads = given.Size("num_key_value_heads", mistrals_own ? 8 : config.heads, 1, 1024);
  config.head_width = given.Size("head_dim", config.width / config.heads, 2, 4096);
  if (config.heads % config.key_heads != 0 || config.head_width % 2 != 0) {
    FailInvalid(
        "config.json: num_key_value_heads must divide num_attention_heads, and head_dim must be "
        "even; they are {}, {} and {}",
        config.key_heads, config.heads, config.head_width);
  }
  // Null is no window, and no key at all is the first Mistral's.
  if (mistral && !given.json().value("sliding_window", Json(0)).is_null())
    config.window = given.Size("sliding_window", 4096, 1, INT32_MAX);
  config.padding_token = given.Size("pad_token_id", -1, -1, INT32_MAX);
  config.activation = ActivationNamed(given.Text("hidden_act", "silu"));
  config.norm_epsilon = given.Number("rms_norm_eps", 1e-6, 0, 1);
  config.initial_deviation = given.Number("initializer_range", 0.02, 0, 1e3);
  return config;
}

}  // namespace

Architecture LlamaFamily(const ConfigReader& config, std::optional<bool> one_matrix) {
  const bool mistral = config.Text("model_type", "") == "mistral";
  LlamaConfig llama = ReadLlamaConfig(config, mistral);
  llama.tied_head = config.Flag("tie_word_embeddings", false) && one_matrix.value_or(true);
  Architecture architecture{.embedding_names = {"model.embed_tokens.weight"},
                            .vocabulary = llama.vocabulary,
                            .width = llama.width,
                            .tied_head = llama.tied_head,
                            .decoder_only = true,
                            .dropout = config.Number("attention_dropout", 0, 0, 0.99),
                            .trained_length = config.Size("max_position_embeddings",
                                                          mistral ? 131072 : 2048, 1, INT32_MAX)};
  llama.rotary = ReadRotary(config, architecture);
  architecture.build = [llama](const Operations& operations) {
    return BuildLlama(llama, operations);
  };
  return architecture;
}

}  // namespace muster

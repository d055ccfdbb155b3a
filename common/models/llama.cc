// Llama and Mistral.
#include <cmath>

#include "common/base/error.h"
#include "common/models/families.h"

namespace muster {
namespace {

// Without the names.
AttentionSpec ReadHeads(const ConfigReader& config, int64_t width, int64_t usual_key_heads) {
  const int64_t heads = config.Size("num_attention_heads", 32, 1, 1024);
  const bool usual = usual_key_heads > 0 && !config.json().contains("num_key_value_heads");
  const int64_t key_heads =
      config.Size("num_key_value_heads", usual ? usual_key_heads : heads, 1, 1024);
  const int64_t head_width = config.Size("head_dim", width / heads, 2, 4096);
  if (heads % key_heads != 0 || head_width % 2 != 0) {
    FailInvalid(
        "config.json: num_key_value_heads must divide num_attention_heads, and head_dim must be "
        "even; they are {}, {} and {}",
        key_heads, heads, head_width);
  }
  return {{}, heads, key_heads, head_width, 1 / std::sqrt(head_width)};
}

}  // namespace

TransformerSpec LlamaLike(const ConfigReader& config, const LlamaDefaults& defaults) {
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    if (defaults.may_have_biases && config.Flag(key, false))
      FailInvalid("config.json: {} is true, and this version has no biases; choose another model",
                  key);
  }
  const double deviation = config.Number("initializer_range", 0.02, 0, 1e3);
  const double epsilon = config.Number("rms_norm_eps", 1e-6, 0, 1);
  const bool tied = config.Flag("tie_word_embeddings", false);
  TransformerSpec spec{
      .width = config.Size("hidden_size", 4096, 1, 1 << 17),
      .vocabulary = {.size = config.Size("vocab_size", 32000, 2, 1 << 24),
                     .embedding = {"model.embed_tokens.weight", deviation},
                     .head = {"lm_head.weight", deviation},
                     .tied = tied,
                     .tied_if_stored_so = tied,
                     .padding_token = config.Size("pad_token_id", -1, -1, INT32_MAX)},
      .decoder = {.final_norm = {"model.norm.weight", epsilon}},
      .dropout = {.rate = config.Number("attention_dropout", 0, 0, 0.99)},
      .text = {TextSpec::Framing::kPrompt, TextSpec::Documents::kNextToken},
      .trained_length =
          config.Size("max_position_embeddings", defaults.trained_length, 1, INT32_MAX)};
  AttentionSpec attention = ReadHeads(config, spec.width, defaults.key_heads);
  const int64_t features = config.Size("intermediate_size", defaults.features, 1, 1 << 20);
  const Activation activation = ActivationNamed(config.Text("hidden_act", "silu"));
  for (int64_t i = 0; i < config.Size("num_hidden_layers", 32, 1, 1024); ++i) {
    const auto name = [&](const char* end) {
      return std::format("model.layers.{}.{}.weight", i, end);
    };
    attention.norm = {name("input_layernorm"), epsilon};
    attention.query = {name("self_attn.q_proj"), deviation};
    attention.key = {name("self_attn.k_proj"), deviation};
    attention.value = {name("self_attn.v_proj"), deviation};
    attention.output = {name("self_attn.o_proj"), deviation};
    // What Llama calls the gate is the half that is activated.
    const FeedForwardSpec feed_forward{.norm = {name("post_attention_layernorm"), epsilon},
                                       .features = features,
                                       .activation = activation,
                                       .in = {name("mlp.gate_proj"), deviation},
                                       .gate = WeightSpec{name("mlp.up_proj"), deviation},
                                       .out = {name("mlp.down_proj"), deviation}};
    spec.decoder.layers.push_back({.attention = attention, .feed_forward = feed_forward});
  }
  ReadRotary(config, spec);
  return spec;
}

TransformerSpec Llama(const ConfigReader& config) { return LlamaLike(config, {}); }

TransformerSpec Mistral(const ConfigReader& config) {
  TransformerSpec spec = LlamaLike(
      config,
      {.features = 14336, .key_heads = 8, .trained_length = 131072, .may_have_biases = false});
  // Null is no window, and no key at all is the first Mistral's.
  if (!config.json().value("sliding_window", Json(0)).is_null())
    spec.decoder.window = config.Size("sliding_window", 4096, 1, INT32_MAX);
  return spec;
}

}  // namespace muster

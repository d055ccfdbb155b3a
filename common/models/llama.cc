// Llama and Mistral, and what other decoders share with them.
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/models/families.h"

namespace muster {
namespace {

// Without the names.
AttentionSpec ReadHeads(const ConfigReader& config, int64_t width, const LlamaDefaults& defaults) {
  const int64_t heads = config.Size("num_attention_heads", defaults.heads, 1, 1024);
  const bool usual = defaults.key_heads > 0 && !config.json().contains("num_key_value_heads");
  const int64_t key_heads =
      config.Size("num_key_value_heads", usual ? defaults.key_heads : heads, 1, 1024);
  const int64_t head_width = config.Size(
      "head_dim", defaults.head_width > 0 ? defaults.head_width : width / heads, 2, 4096);
  if (heads % key_heads != 0 || head_width % 2 != 0) {
    FailInvalid(
        "config.json: num_key_value_heads must divide num_attention_heads, and head_dim must be "
        "even; they are {}, {} and {}",
        key_heads, heads, head_width);
  }
  return {{}, heads, key_heads, head_width, 1 / std::sqrt(head_width)};
}

}  // namespace

std::string LlamaWeight(int64_t layer, const char* module) {
  return std::format("model.layers.{}.{}.weight", layer, module);
}

TransformerSpec LlamaLike(const ConfigReader& config, const LlamaDefaults& defaults) {
  const double deviation = config.Number("initializer_range", 0.02, 0, 1e3);
  const double epsilon = config.Number("rms_norm_eps", 1e-6, 0, 1);
  const bool tied = config.Flag("tie_word_embeddings", defaults.tied);
  TransformerSpec spec{
      .width = config.Size("hidden_size", defaults.width, 1, 1 << 17),
      .vocabulary = {.size = config.Size("vocab_size", defaults.vocabulary, 2, 1 << 24),
                     .embedding = {"model.embed_tokens.weight", deviation},
                     .head = {"lm_head.weight", deviation},
                     .tied = tied,
                     .tied_if_stored_so = tied,
                     .padding_token = config.Size(
                         "pad_token_id",
                         config.json().contains("pad_token_id") ? -1 : defaults.padding_token, -1,
                         INT32_MAX)},
      .decoder = {.final_norm = NormSpec{"model.norm.weight", epsilon}},
      .dropout = {{.attention = config.Number("attention_dropout", 0, 0, 0.99)},
                  {&DropoutRates::attention}},
      .text = {TextSpec::Framing::kPrompt, TextSpec::Documents::kNextToken},
      .trained_length =
          config.Size("max_position_embeddings", defaults.trained_length, 1, INT32_MAX)};
  AttentionSpec attention = ReadHeads(config, spec.width, defaults);
  const int64_t features = config.Size("intermediate_size", defaults.features, 1, 1 << 20);
  const Activation activation =
      ActivationNamed(config.Text(defaults.activation_key, defaults.activation));
  const bool attention_bias = defaults.heeds_attention_bias && config.Flag("attention_bias", false);
  const bool mlp_bias = defaults.heeds_mlp_bias && config.Flag("mlp_bias", false);
  for (int64_t i = 0; i < config.Size("num_hidden_layers", defaults.layers, 1, 1024); ++i) {
    const auto matrix = [&](const char* module, bool biased) {
      return WeightSpec{
          .name = LlamaWeight(i, module), .initial_deviation = deviation, .biased = biased};
    };
    attention.norms.before = {LlamaWeight(i, "input_layernorm"), epsilon};
    attention.query = matrix("self_attn.q_proj", attention_bias);
    attention.key = matrix("self_attn.k_proj", attention_bias);
    attention.value = matrix("self_attn.v_proj", attention_bias);
    attention.output = matrix("self_attn.o_proj", attention_bias);
    // What Llama calls the gate is the half that is activated.
    const FeedForwardSpec feed_forward{
        .norms = {NormSpec{LlamaWeight(i, "post_attention_layernorm"), epsilon}},
        .features = features,
        .activation = activation,
        .in = matrix("mlp.gate_proj", mlp_bias),
        .gate = matrix("mlp.up_proj", mlp_bias),
        .out = matrix("mlp.down_proj", mlp_bias)};
    spec.decoder.layers.push_back({.attention = attention, .feed_forward = feed_forward});
  }
  for (const RotaryKeys& keys : defaults.rotaries) ReadRotary(config, keys, spec);
  return spec;
}

std::vector<bool> ReadWindows(const ConfigReader& config,
                              const std::function<bool(int64_t layer)>& usually_slides,
                              TransformerSpec& spec) {
  const Json types = config.json().value("layer_types", Json());
  if (!types.is_null() && (!types.is_array() || types.size() != spec.decoder.layers.size()))
    FailInvalid("config.json: layer_types must list a type for each layer; correct it");
  std::vector<bool> slides;
  for (LayerSpec& layer : spec.decoder.layers) {
    const Json type = types.is_null() ? Json() : types[slides.size()];
    if (!types.is_null() && type != "sliding_attention" && type != "full_attention") {
      FailInvalid(
          "config.json: layer_types has {}; this version has full_attention and sliding_attention",
          Printable(type.dump()));
    }
    slides.push_back(types.is_null() ? usually_slides(std::ssize(slides))
                                     : type == "sliding_attention");
    if (slides.back()) layer.attention.window = config.Size("sliding_window", 4096, 1, INT32_MAX);
  }
  return slides;
}

void AddQueryKeyNorms(TransformerSpec& spec) {
  for (int64_t i = 0; i < std::ssize(spec.decoder.layers); ++i) {
    AttentionSpec& attention = spec.decoder.layers[i].attention;
    NormSpec norm = attention.norms.before.value_or(NormSpec{});
    norm.name = LlamaWeight(i, "self_attn.q_norm");
    attention.query_norm = norm;
    norm.name = LlamaWeight(i, "self_attn.k_norm");
    attention.key_norm = norm;
  }
}

TransformerSpec Llama(const ConfigReader& config) {
  return LlamaLike(config, {.heeds_mlp_bias = true});
}

TransformerSpec Mistral(const ConfigReader& config) {
  TransformerSpec spec = LlamaLike(
      config,
      {.features = 14336, .key_heads = 8, .trained_length = 131072, .heeds_attention_bias = false});
  // Null is no window, and no key at all is the first Mistral's.
  const bool slides = !config.json().value("sliding_window", Json(0)).is_null();
  ReadWindows(config, [&](int64_t) { return slides; }, spec);
  return spec;
}

}  // namespace muster

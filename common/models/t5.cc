// mT5, umT5, and T5 itself, whose type ByT5 and MADLAD have too.
#include <cmath>

#include "common/models/families.h"

namespace muster {
namespace {

struct T5Defaults {
  int64_t vocabulary, heads, features, layers;
  const char* feed_forward;
  bool bias_in_each_layer = false;
};

StackSpec T5Stack(const ConfigReader& config, const T5Defaults& defaults, int64_t width,
                  const std::string& side, int64_t layers) {
  const int64_t heads = config.Size("num_heads", defaults.heads, 1, 1024);
  const int64_t head_width = config.Size("d_kv", 64, 1, 4096);
  const int64_t features = config.Size("d_ff", defaults.features, 1, 1 << 20);
  const double epsilon = config.Number("layer_norm_epsilon", 1e-6, 0, 1);
  const double factor = config.Number("initializer_factor", 1, 0, 1e3);
  const std::string kind = config.Text("feed_forward_proj", defaults.feed_forward);
  const bool gated = config.Flag("is_gated_act", kind.starts_with("gated-"));
  // For history's sake, "gated-gelu" means the tanh approximation and "gelu" the exact function.
  const Activation activation = ActivationNamed(config.Text(
      "dense_act_fn", kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1)));

  std::string prefix;
  const auto norms = [&] {
    return ResidualNorms{NormSpec{prefix + "layer_norm.weight", epsilon, factor}};
  };
  // Initial values follow the T5 paper's code: a deviation of one over the root of the fan-in.
  const auto weight = [&](const std::string& name, int64_t fan_in) {
    // Trained in bfloat16, the published feed-forwards give values that fp16 can't hold.
    return WeightSpec{prefix + name + ".weight", factor / std::sqrt(fan_in),
                      name.starts_with("DenseReluDense")};
  };
  const auto attention = [&](const std::string& name) {
    return AttentionSpec{.norms = norms(),
                         .heads = heads,
                         .key_heads = heads,
                         .head_width = head_width,
                         .query = weight(name + ".q", width * head_width),
                         .key = weight(name + ".k", width),
                         .value = weight(name + ".v", width),
                         .output = weight(name + ".o", heads * head_width)};
  };

  const int64_t buckets = config.Size("relative_attention_num_buckets", 32, 4, 1 << 16);
  const auto bias = [&] {
    return PositionBiasSpec{
        weight("SelfAttention.relative_attention_bias", width), buckets,
        config.Size("relative_attention_max_distance", 128, buckets / 2 + 1, 1 << 24)};
  };
  StackSpec stack{.final_norm = NormSpec{side + ".final_layer_norm.weight", epsilon, factor}};
  for (int64_t block = 0; block < layers; ++block) {
    int sublayer = 0;
    const auto next = [&] {
      prefix = std::format("{}.block.{}.layer.{}.", side, block, sublayer++);
    };
    LayerSpec& layer = stack.layers.emplace_back();
    next();
    layer.attention = attention("SelfAttention");
    if (defaults.bias_in_each_layer) {
      layer.attention.position_bias = bias();
    } else if (block == 0) {
      stack.position_bias = bias();
    }
    if (side == "decoder") {
      next();
      layer.cross_attention = attention("EncDecAttention");
    }
    next();
    layer.feed_forward = {.norms = norms(),
                          .features = features,
                          .activation = activation,
                          .in = weight(gated ? "DenseReluDense.wi_0" : "DenseReluDense.wi", width),
                          .out = weight("DenseReluDense.wo", features)};
    if (gated) layer.feed_forward.gate = weight("DenseReluDense.wi_1", width);
  }
  return stack;
}

TransformerSpec T5Like(const ConfigReader& config, const T5Defaults& defaults) {
  const int64_t size = config.Size("vocab_size", defaults.vocabulary, 2, 1 << 24);
  const int64_t width = config.Size("d_model", 512, 1, 1 << 17);
  const int64_t layers = config.Size("num_layers", defaults.layers, 1, 1024);
  const double factor = config.Number("initializer_factor", 1, 0, 1e3);
  const double rate = config.Number("dropout_rate", 0.1, 0, 0.99);
  const int64_t start = config.Size("decoder_start_token_id",
                                    config.Size("pad_token_id", 0, 0, size - 1), 0, size - 1);
  return {
      .width = width,
      .vocabulary = {.size = size,
                     .embedding = {"shared.weight", factor},
                     .embedding_aliases = {"encoder.embed_tokens.weight",
                                           "decoder.embed_tokens.weight"},
                     .head = {"lm_head.weight", factor / std::sqrt(width)},
                     .tied_if_stored_so = true,
                     .decoder_start = static_cast<int32_t>(start)},
      .encoder = T5Stack(config, defaults, width, "encoder", layers),
      .decoder = T5Stack(config, defaults, width, "decoder",
                         config.Size("num_decoder_layers", layers, 1, 1024)),
      .dropout = {{rate, rate, rate, rate},
                  {&DropoutRates::hidden, &DropoutRates::attention, &DropoutRates::activation,
                   &DropoutRates::output}},
      // The model class assumes the last two, but `generate` doesn't, and would never stop.
      .exported_config = {{"decoder_start_token_id", std::to_string(start)},
                          {"eos_token_id", config.json().value("eos_token_id", Json(1)).dump()},
                          {"pad_token_id", config.json().value("pad_token_id", Json(0)).dump()}}};
}

// A head that was trained tied reads a scaled output.
TransformerSpec WithScaleIfTied(const ConfigReader& config, TransformerSpec spec) {
  // Transformers 5 writes tie_word_embeddings: true for every model, and the truth in a key of its
  // own.
  spec.vocabulary.tied =
      config.Flag("scale_decoder_outputs", config.Flag("tie_word_embeddings", true));
  if (spec.vocabulary.tied) spec.decoder.output_scale = 1 / std::sqrt(spec.width);
  spec.exported_config.emplace_back("scale_decoder_outputs", Json(spec.vocabulary.tied).dump());
  return spec;
}

}  // namespace

TransformerSpec Mt5(const ConfigReader& config) {
  return T5Like(config, {250112, 6, 1024, 8, "gated-gelu"});
}

TransformerSpec T5(const ConfigReader& config) {
  return WithScaleIfTied(config, T5Like(config, {32128, 8, 2048, 6, "relu"}));
}

TransformerSpec Umt5(const ConfigReader& config) {
  return WithScaleIfTied(
      config, T5Like(config, {250112, 6, 1024, 8, "gated-gelu", /*bias_in_each_layer=*/true}));
}

}  // namespace muster

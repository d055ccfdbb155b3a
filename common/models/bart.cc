// BART and its variations: mBART, Marian, and M2M100, whose type NLLB has too.
#include <cmath>

#include "common/base/error.h"
#include "common/models/families.h"

namespace muster {
namespace {

struct BartVariation {
  AbsolutePositionsSpec::Kind positions = AbsolutePositionsSpec::Kind::kLearned;
  bool norms_first = false;  // Each stack then also ends with a norm.
  bool norms_embedding = false;
  bool has_logit_bias = true;
  // The rest are the config's defaults.
  int64_t vocabulary = 50265;
  int64_t padding_token = 1;
  int64_t decoder_start = 2;
  bool scales_embedding = false;
  const char* activation = "gelu";
  double attention_dropout = 0;
  double layer_drop = 0;
};

StackSpec BartStack(const ConfigReader& config, const BartVariation& variation,
                    const TransformerSpec& model, const std::string& side) {
  const auto size = [&](const char* key, int64_t usual, int64_t most) {
    return config.Size((side + key).c_str(), usual, 1, most);
  };
  const int64_t heads = size("_attention_heads", 16, 1024);
  if (model.width % heads != 0) {
    FailInvalid("config.json: {}_attention_heads must divide d_model; they are {} and {}", side,
                heads, model.width);
  }
  const double deviation = model.vocabulary.embedding.initial_deviation;
  std::string prefix = std::format("model.{}.", side);
  const auto norm = [&](const std::string& name) {
    return NormSpec{prefix + name + ".weight", 1e-5, 1, NormSpec::Kind::kLayer};
  };
  const auto norms = [&](const std::string& name) {
    return variation.norms_first ? ResidualNorms{.before = norm(name)}
                                 : ResidualNorms{.after = norm(name)};
  };
  const auto matrix = [&](const std::string& name) {
    return WeightSpec{
        .name = prefix + name + ".weight", .initial_deviation = deviation, .biased = true};
  };
  const auto attention = [&](const std::string& name) {
    return AttentionSpec{.norms = norms(name + "_layer_norm"),
                         .heads = heads,
                         .key_heads = heads,
                         .head_width = model.width / heads,
                         .query_scale = 1 / std::sqrt(model.width / heads),
                         .query = matrix(name + ".q_proj"),
                         .key = matrix(name + ".k_proj"),
                         .value = matrix(name + ".v_proj"),
                         .output = matrix(name + ".out_proj")};
  };

  using enum AbsolutePositionsSpec::Kind;
  // As fairseq does, the first two start counting after the padding token.
  const int64_t first = variation.positions == kLearned ? 2
                        : variation.positions == kFairseqSinusoids
                            ? model.vocabulary.padding_token + 1
                            : 0;
  StackSpec stack{.positions = AbsolutePositionsSpec{variation.positions,
                                                     first,
                                                     {prefix + "embed_positions.weight", deviation},
                                                     first + model.trained_length}};
  if (variation.norms_embedding) stack.embedding_norm = norm("layernorm_embedding");
  if (variation.norms_first) stack.final_norm = norm("layer_norm");
  for (int64_t i = 0; i < size("_layers", 12, 1024); ++i) {
    prefix = std::format("model.{}.layers.{}.", side, i);
    LayerSpec& layer = stack.layers.emplace_back(attention("self_attn"));
    if (side == "decoder") layer.cross_attention = attention("encoder_attn");
    layer.feed_forward = {
        .norms = norms("final_layer_norm"),
        .features = size("_ffn_dim", 4096, 1 << 20),
        .activation = ActivationNamed(config.Text("activation_function", variation.activation)),
        .in = matrix("fc1"),
        .out = matrix("fc2")};
  }
  return stack;
}

TransformerSpec BartLike(const ConfigReader& config, const BartVariation& variation) {
  RequireSetting(config, "tie_word_embeddings", true);
  RequireSetting(config, "is_encoder_decoder", true);
  const int64_t size = config.Size("vocab_size", variation.vocabulary, 2, 1 << 24);
  const int64_t width = config.Size("d_model", 1024, 4, 1 << 17);
  const auto rate = [&](const char* key, double usual) {
    return config.Number(key, usual, 0, 0.99);
  };
  TransformerSpec spec{
      .width = width,
      .vocabulary = {.size = size,
                     .embedding = {"model.shared.weight", config.Number("init_std", 0.02, 0, 1e3)},
                     .embedding_aliases = {"model.encoder.embed_tokens.weight",
                                           "model.decoder.embed_tokens.weight"},
                     .head = {"lm_head.weight"},
                     .tied = true,
                     .tied_if_stored_so = true,
                     .padding_token =
                         config.Size("pad_token_id", variation.padding_token, 0, size - 1),
                     .decoder_start = static_cast<int32_t>(config.Size(
                         "decoder_start_token_id", variation.decoder_start, 0, size - 1)),
                     .must_be_tied = true,
                     .embedding_scale = config.Flag("scale_embedding", variation.scales_embedding)
                                            ? std::sqrt(width)
                                            : 1,
                     .logit_bias = variation.has_logit_bias ? "final_logits_bias" : ""},
      .dropout = {{.hidden = rate("dropout", 0.1),
                   .attention = rate("attention_dropout", variation.attention_dropout),
                   .activation = rate("activation_dropout", 0),
                   .encoder_layer = rate("encoder_layerdrop", variation.layer_drop),
                   .decoder_layer = rate("decoder_layerdrop", variation.layer_drop)},
                  {&DropoutRates::hidden}},
      .trained_length = config.Size("max_position_embeddings", 1024, 1, 1 << 20),
      .refuses_longer = variation.positions != AbsolutePositionsSpec::Kind::kFairseqSinusoids,
      // A model that was saved with no head, as facebook/bart-base was, has these.
      .stored_prefixes = {{"shared.", "model.shared."},
                          {"encoder.", "model.encoder."},
                          {"decoder.", "model.decoder."}}};
  spec.encoder = BartStack(config, variation, spec, "encoder");
  spec.decoder = BartStack(config, variation, spec, "decoder");
  return spec;
}

}  // namespace

TransformerSpec Bart(const ConfigReader& config) {
  return BartLike(config, {.norms_embedding = true});
}

TransformerSpec Mbart(const ConfigReader& config) {
  TransformerSpec spec = BartLike(config, {.norms_first = true, .norms_embedding = true});
  // Its decoder starts with the last label. That is the end token, unless a language's tag follows.
  spec.vocabulary.decoder_start =
      static_cast<int32_t>(config.Size("eos_token_id", 2, 0, spec.vocabulary.size - 1));
  return spec;
}

TransformerSpec M2m100(const ConfigReader& config) {
  return BartLike(config, {.positions = AbsolutePositionsSpec::Kind::kFairseqSinusoids,
                           .norms_first = true,
                           .has_logit_bias = false,
                           .vocabulary = 128112,
                           .scales_embedding = true,
                           .activation = "relu",
                           .attention_dropout = 0.1,
                           .layer_drop = 0.05});
}

TransformerSpec Marian(const ConfigReader& config) {
  RequireSetting(config, "share_encoder_decoder_embeddings", true);
  TransformerSpec spec =
      BartLike(config, {.positions = AbsolutePositionsSpec::Kind::kMarianSinusoids,
                        .vocabulary = 58101,
                        .padding_token = 58100,
                        .decoder_start = 58100});
  spec.exported_config = {{"decoder_vocab_size", std::to_string(spec.vocabulary.size)}};
  return spec;
}

}  // namespace muster

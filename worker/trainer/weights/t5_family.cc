#include "worker/trainer/layers/t5/t5.h"
#include "worker/trainer/weights/architecture.h"

namespace muster {
namespace {

// With Transformers' defaults.
T5Config ReadT5Config(const ConfigReader& given, bool multilingual) {
  T5Config config;
  config.vocabulary = given.Size("vocab_size", multilingual ? 250112 : 32128, 2, 1 << 24);
  config.width = given.Size("d_model", 512, 1, 1 << 17);
  config.heads = given.Size("num_heads", multilingual ? 6 : 8, 1, 1024);
  config.head_width = given.Size("d_kv", 64, 1, 4096);
  config.feed_forward_width = given.Size("d_ff", multilingual ? 1024 : 2048, 1, 1 << 20);
  config.encoder_layers = given.Size("num_layers", multilingual ? 8 : 6, 1, 1024);
  config.decoder_layers = given.Size("num_decoder_layers", config.encoder_layers, 1, 1024);
  config.position_buckets = given.Size("relative_attention_num_buckets", 32, 4, 1 << 16);
  config.max_distance =
      given.Size("relative_attention_max_distance", 128, config.position_buckets / 2 + 1, 1 << 24);
  config.norm_epsilon = given.Number("layer_norm_epsilon", 1e-6, 0, 1);
  config.initializer_factor = given.Number("initializer_factor", 1, 0, 1e3);
  const int64_t last_id = config.vocabulary - 1;
  config.decoder_start = static_cast<int32_t>(
      given.Size("decoder_start_token_id", given.Size("pad_token_id", 0, 0, last_id), 0, last_id));

  const std::string kind = given.Text("feed_forward_proj", multilingual ? "gated-gelu" : "relu");
  config.gated = given.Flag("is_gated_act", kind.starts_with("gated-"));
  // For history's sake, "gated-gelu" means the tanh approximation and "gelu" the exact function.
  config.activation = ActivationNamed(given.Text(
      "dense_act_fn", kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1)));
  // Transformers 5 writes tie_word_embeddings: true for every model, and the truth in a key of its
  // own.
  config.scale_output =
      !multilingual && given.Flag("scale_decoder_outputs", given.Flag("tie_word_embeddings", true));
  return config;
}

}  // namespace

Architecture T5Family(const ConfigReader& config, std::optional<bool> one_matrix) {
  const bool multilingual = config.Text("model_type", "") == "mt5";
  T5Config t5 = ReadT5Config(config, multilingual);
  t5.tied_head = one_matrix.value_or(t5.scale_output);
  // The model class assumes the last two, but `generate` doesn't, and would never stop.
  Json exported = {{"decoder_start_token_id", t5.decoder_start},
                   {"eos_token_id", config.json().value("eos_token_id", Json(1))},
                   {"pad_token_id", config.json().value("pad_token_id", Json(0))}};
  if (!multilingual) exported["scale_decoder_outputs"] = t5.scale_output;
  return {.embedding_names = {"shared.weight", "encoder.embed_tokens.weight",
                              "decoder.embed_tokens.weight"},
          .vocabulary = t5.vocabulary,
          .width = t5.width,
          .tied_head = t5.tied_head,
          .dropout = config.Number("dropout_rate", 0.1, 0, 0.99),
          .exported = exported,
          .build = [t5](const Operations& operations) { return BuildT5(t5, operations); }};
}

}  // namespace muster

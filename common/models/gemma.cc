// Gemma 2, and Gemma 3's text models.
#include <cmath>

#include "common/models/families.h"

namespace muster {
namespace {

// Null is no cap, and no key at all is the usual one.
double ReadCap(const ConfigReader& config, const char* key, double usual) {
  return config.json().contains(key) && !config.Has(key) ? 0 : config.Number(key, usual, 0, 1e6);
}

TransformerSpec GemmaLike(const ConfigReader& config, int64_t vocabulary, int64_t trained_length,
                          std::vector<RotaryKeys> rotaries) {
  RequireSetting(config, "use_bidirectional_attention", false);
  TransformerSpec spec = LlamaLike(config, {.vocabulary = vocabulary,
                                            .width = 2304,
                                            .features = 9216,
                                            .layers = 26,
                                            .heads = 8,
                                            .key_heads = 4,
                                            .head_width = 256,
                                            .trained_length = trained_length,
                                            .padding_token = 0,
                                            .tied = true,
                                            .activation_key = "hidden_activation",
                                            .activation = "gelu_pytorch_tanh",
                                            .rotaries = std::move(rotaries)});
  spec.vocabulary.embedding_scale = std::sqrt(spec.width);
  spec.vocabulary.rounds_embedding_scale = true;
  const auto norm = [&](const std::string& name) {
    return NormSpec{name, config.Number("rms_norm_eps", 1e-6, 0, 1), 0,
                    NormSpec::Kind::kRmsPlusOne};
  };
  spec.decoder.final_norm = norm("model.norm.weight");
  for (int64_t i = 0; i < std::ssize(spec.decoder.layers); ++i) {
    LayerSpec& layer = spec.decoder.layers[i];
    layer.attention.query_scale =
        1 / std::sqrt(config.Number("query_pre_attn_scalar", 256, 1e-6, 1e9));
    layer.attention.norms = {norm(LlamaWeight(i, "input_layernorm")),
                             norm(LlamaWeight(i, "post_attention_layernorm"))};
    layer.feed_forward.norms = {norm(LlamaWeight(i, "pre_feedforward_layernorm")),
                                norm(LlamaWeight(i, "post_feedforward_layernorm"))};
    // Trained in bfloat16, the published branches give values that fp16 can't hold.
    layer.attention.output.overflows_fp16 = layer.feed_forward.out.overflows_fp16 = true;
  }
  return spec;
}

}  // namespace

TransformerSpec Gemma2(const ConfigReader& config) {
  TransformerSpec spec = GemmaLike(config, 256000, 8192, {RotaryKeys{}});
  spec.vocabulary.logit_cap = ReadCap(config, "final_logit_softcapping", 30);
  for (LayerSpec& layer : spec.decoder.layers)
    layer.attention.score_cap = ReadCap(config, "attn_logit_softcapping", 50);
  ReadWindows(config, [](int64_t layer) { return layer % 2 == 0; }, spec);
  return spec;
}

TransformerSpec Gemma3(const ConfigReader& config) {
  // Transformers takes this key, and then doesn't apply it.
  RequireSetting(config, "attn_logit_softcapping", nullptr);
  TransformerSpec spec = GemmaLike(
      config, 262208, 131072,
      {{.layer_type = "full_attention", .usual_base = 1e6},
       {.layer_type = "sliding_attention", .base = "rope_local_base_freq", .scaling = nullptr}});
  spec.vocabulary.logit_cap = ReadCap(config, "final_logit_softcapping", 0);
  AddQueryKeyNorms(spec);
  const int64_t period = config.Size("sliding_window_pattern", 6, 1, 1024);
  const std::vector<bool> slides =
      ReadWindows(config, [&](int64_t layer) { return (layer + 1) % period != 0; }, spec);
  for (size_t i = 0; i < slides.size(); ++i)
    spec.decoder.layers[i].attention.rotary = slides[i] ? 1 : 0;
  spec.stored_prefixes = {{"language_model.", ""}, {"model.language_model.", "model."}};
  return spec;
}

}  // namespace muster

// Qwen2, Qwen2.5 and Qwen3.
#include "common/models/families.h"

namespace muster {
namespace {

TransformerSpec QwenLike(const ConfigReader& config, int64_t head_width,
                         bool heeds_attention_bias) {
  TransformerSpec spec = LlamaLike(config, {.vocabulary = 151936,
                                            .features = 22016,
                                            .key_heads = 32,
                                            .head_width = head_width,
                                            .trained_length = 32768,
                                            .heeds_attention_bias = heeds_attention_bias});
  const bool slides = config.Flag("use_sliding_window", false) &&
                      !config.json().value("sliding_window", Json(0)).is_null();
  const int64_t first = config.Size("max_window_layers", 28, 0, INT32_MAX);
  ReadWindows(config, [&](int64_t layer) { return slides && layer >= first; }, spec);
  return spec;
}

}  // namespace

TransformerSpec Qwen2(const ConfigReader& config) {
  TransformerSpec spec = QwenLike(config, /*head_width=*/0, /*heeds_attention_bias=*/false);
  for (LayerSpec& layer : spec.decoder.layers)
    layer.attention.query.biased = layer.attention.key.biased = layer.attention.value.biased = true;
  return spec;
}

TransformerSpec Qwen3(const ConfigReader& config) {
  TransformerSpec spec = QwenLike(config, /*head_width=*/128, /*heeds_attention_bias=*/true);
  AddQueryKeyNorms(spec);
  return spec;
}

}  // namespace muster

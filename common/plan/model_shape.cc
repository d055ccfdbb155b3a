#include "common/plan/model_shape.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/models/config_reader.h"

namespace muster {
namespace {

using SublayerKind = SublayerShape::Kind;

void AddStack(ModelShape& shape, int64_t layers, bool encoder) {
  shape.sublayers.push_back({SublayerKind::kInput, encoder});
  for (int64_t layer = 0; layer < layers; ++layer) {
    shape.sublayers.push_back({SublayerKind::kAttention, encoder});
    if (!encoder && !shape.decoder_only) shape.sublayers.push_back({SublayerKind::kCrossAttention});
    shape.sublayers.push_back({SublayerKind::kFeedForward, encoder});
  }
  shape.sublayers.push_back({SublayerKind::kOutput, encoder});
}

ModelShape T5Shape(const ConfigReader& given, bool multilingual) {
  const int64_t heads = given.Size("num_heads", multilingual ? 6 : 8, 1, 1024);
  const std::string feed_forward =
      given.Text("feed_forward_proj", multilingual ? "gated-gelu" : "relu");
  ModelShape shape{
      .vocabulary = given.Size("vocab_size", multilingual ? 250112 : 32128, 2, 1 << 24),
      .width = given.Size("d_model", 512, 1, 1 << 17),
      .heads = heads,
      .key_heads = heads,
      .head_width = given.Size("d_kv", 64, 1, 4096),
      .inner_features = given.Size("d_ff", multilingual ? 1024 : 2048, 1, 1 << 20),
      .gated = given.Flag("is_gated_act", feed_forward.starts_with("gated-")),
      .tied_head = !multilingual &&
                   given.Flag("scale_decoder_outputs", given.Flag("tie_word_embeddings", true))};
  const int64_t layers = given.Size("num_layers", multilingual ? 8 : 6, 1, 1024);
  AddStack(shape, layers, /*encoder=*/true);
  AddStack(shape, given.Size("num_decoder_layers", layers, 1, 1024), /*encoder=*/false);
  return shape;
}

ModelShape LlamaShape(const ConfigReader& given, bool mistral) {
  const int64_t width = given.Size("hidden_size", 4096, 1, 1 << 17);
  const int64_t heads = given.Size("num_attention_heads", 32, 1, 1024);
  const bool mistrals_own = mistral && !given.json().contains("num_key_value_heads");
  ModelShape shape{
      .vocabulary = given.Size("vocab_size", 32000, 2, 1 << 24),
      .width = width,
      .heads = heads,
      .key_heads = given.Size("num_key_value_heads", mistrals_own ? 8 : heads, 1, 1024),
      .head_width = given.Size("head_dim", width / heads, 2, 4096),
      .inner_features = given.Size("intermediate_size", mistral ? 14336 : 11008, 1, 1 << 20),
      .tied_head = given.Flag("tie_word_embeddings", false),
      .decoder_only = true};
  AddStack(shape, given.Size("num_hidden_layers", 32, 1, 1024), /*encoder=*/false);
  return shape;
}

}  // namespace

ModelShape ModelShape::FromConfig(const Json& config) {
  const ConfigReader given(config);
  const std::string type = given.Text("model_type", "");
  if (type == "mt5" || type == "t5") return T5Shape(given, type == "mt5");
  if (type == "llama" || type == "mistral") return LlamaShape(given, type == "mistral");
  FailInvalid("config.json: model_type is {}; this version trains llama, mistral, mt5, t5",
              Quoted(type));
}

std::vector<MatrixShape> ModelShape::MatricesOf(SublayerShape sublayer) const {
  if (sublayer.kind == SublayerKind::kInput || sublayer.kind == SublayerKind::kOutput) return {};
  const int64_t inner = inner_features;
  if (sublayer.kind == SublayerKind::kFeedForward) {
    if (decoder_only)
      return {{"gate_proj", inner, width}, {"up_proj", inner, width}, {"down_proj", width, inner}};
    if (gated) return {{"wi_0", inner, width}, {"wi_1", inner, width}, {"wo", width, inner}};
    return {{"wi", inner, width}, {"wo", width, inner}};
  }
  const std::string suffix = decoder_only ? "_proj" : "";
  const bool cross = sublayer.kind == SublayerKind::kCrossAttention;
  return {{"q" + suffix, heads * head_width, width},
          {"k" + suffix, key_heads * head_width, width, cross},
          {"v" + suffix, key_heads * head_width, width, cross},
          {"o" + suffix, width, heads * head_width}};
}

double ModelShape::Parameters() const {
  auto count = static_cast<double>((tied_head ? 1 : 2) * vocabulary * width);
  for (const SublayerShape sublayer : sublayers) {
    for (const MatrixShape& matrix : MatricesOf(sublayer)) count += matrix.size();
  }
  return count;
}

ModelShape ModelShape::OfTensorRank(int tensor_ranks) const {
  ModelShape tensor_rank = *this;
  tensor_rank.key_heads = (key_heads + tensor_ranks - 1) / tensor_ranks;
  tensor_rank.heads = heads / key_heads * tensor_rank.key_heads;
  tensor_rank.inner_features = (inner_features + tensor_ranks - 1) / tensor_ranks;
  return tensor_rank;
}

std::string ModelShape::WhyIndivisible(const Parallelism& layout) const {
  if (layout.tensor > std::min(key_heads, inner_features)) {
    return std::format("parallel.tensor is {}, and this model has only {} to share out; lower it",
                       layout.tensor,
                       inner_features < key_heads ? Count(inner_features, "inner feature")
                       : key_heads < heads        ? Count(key_heads, "key-value head")
                                                  : Count(heads, "attention head"));
  }
  if (layout.pipeline <= std::ssize(sublayers)) return "";
  return std::format("parallel.pipeline is {}, and this model can be cut into at most {}; lower it",
                     layout.pipeline, sublayers.size());
}

}  // namespace muster

#include "common/plan/model_shape.h"

#include <algorithm>
#include <format>

#include "common/base/text.h"

namespace muster {

std::vector<SublayerShape> ShapesOf(const TransformerSpec& model, int tensor_ranks) {
  const auto part = [&](Axis axis) {
    if (axis.units == 0) return axis.size;
    return axis.size / axis.units * ((axis.units + tensor_ranks - 1) / tensor_ranks);
  };
  std::vector<SublayerShape> shapes;
  for (const SublayerSpec& sublayer : SublayersOf(model)) {
    SublayerShape& shape = shapes.emplace_back(sublayer.kind, sublayer.in_encoder);
    std::vector<MatrixSpec> matrices;
    if (const auto& positions = sublayer.stack->positions;
        sublayer.kind == SublayerSpec::Kind::kInput && positions &&
        positions->kind == AbsolutePositionsSpec::Kind::kLearned)
      shape.other_weights = positions->rows * model.width;
    if (const FeedForwardSpec* feed_forward = sublayer.feed_forward) {
      matrices = feed_forward->Matrices(model.width);
      if (feed_forward->norms.on_branch) shape.other_norms = model.width;
    }
    if (const AttentionSpec* attention = sublayer.attention) {
      matrices =
          attention->Matrices(model.width, sublayer.kind == SublayerSpec::Kind::kCrossAttention);
      shape.heads = part({attention->heads, attention->key_heads});
      shape.key_heads = part({attention->key_heads, attention->key_heads});
      shape.head_width = attention->head_width;
      if (attention->norms.on_branch) shape.other_norms = model.width;
      if (attention->query_norm)
        shape.other_norms += (shape.heads + shape.key_heads) * shape.head_width;
    }
    for (const MatrixSpec& matrix : matrices) {
      shape.matrices.push_back({ModuleOf(matrix.weight.name), part(matrix.outputs),
                                part(matrix.inputs), matrix.reads_memory});
      if (matrix.weight.biased) shape.other_weights += part(matrix.outputs);
    }
  }
  return shapes;
}

double CountParameters(const TransformerSpec& model) {
  auto count =
      static_cast<double>((model.vocabulary.tied ? 1 : 2) * model.vocabulary.size * model.width);
  for (const SublayerShape& sublayer : ShapesOf(model)) {
    count += static_cast<double>(sublayer.other_weights);
    for (const MatrixShape& matrix : sublayer.matrices) count += matrix.size();
  }
  return count;
}

std::string WhyIndivisible(const TransformerSpec& model, const Parallelism& layout) {
  const std::vector<SublayerSpec> sublayers = SublayersOf(model);
  int64_t fewest = INT64_MAX;
  std::string units;
  const auto note = [&](int64_t count, const char* noun) {
    if (count < fewest) units = Count(fewest = count, noun);
  };
  for (const SublayerSpec& sublayer : sublayers) {
    if (const AttentionSpec* each = sublayer.attention)
      note(each->key_heads, each->key_heads < each->heads ? "key-value head" : "attention head");
    if (sublayer.feed_forward != nullptr) note(sublayer.feed_forward->features, "inner feature");
  }
  if (layout.tensor > fewest) {
    return std::format("parallel.tensor is {}, and this model has only {} to share out; lower it",
                       layout.tensor, units);
  }
  if (layout.pipeline <= std::ssize(sublayers)) return "";
  return std::format("parallel.pipeline is {}, and this model can be cut into at most {}; lower it",
                     layout.pipeline, sublayers.size());
}

}  // namespace muster

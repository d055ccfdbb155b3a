// Transformers is the reference with dropout off. These cover what it can't: the backward pass with
// dropout on, and the promise that packing and chunking change nothing.

#include "worker/trainer/layers/model.h"

#include <ATen/ops/randn_like.h>
#include <gtest/gtest.h>

#include "common/models/families.h"
#include "worker/trainer/layers/lora.h"

namespace muster {
namespace {

const std::vector<std::vector<int32_t>> kSequences = {{5, 9, 5, 3, 1}, {7, 1},    {1},
                                                      {4, 4, 8, 1},    {6, 2, 1}, {1}};
const std::vector<TokenizedExample> kExamples = {{kSequences[0], kSequences[1], 11},
                                                 {kSequences[2], kSequences[3], 12},
                                                 {kSequences[4], kSequences[5], 13}};

// Each key is under the name of every family.
const Json kTinyConfig = Json::parse(R"({
  "vocab_size": 10, "pad_token_id": 0, "decoder_start_token_id": 0, "max_position_embeddings": 9,
  "d_model": 12, "num_heads": 2, "d_kv": 5, "d_ff": 9, "num_layers": 2, "dense_act_fn": "gelu_new",
  "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 9, "init_std": 0.3,
  "decoder_layers": 2, "decoder_attention_heads": 3, "decoder_ffn_dim": 7,
  "activation_function": "gelu", "hidden_size": 12, "num_attention_heads": 4,
  "num_key_value_heads": 2, "head_dim": 6, "intermediate_size": 9, "num_hidden_layers": 2,
  "initializer_range": 0.3, "sliding_window": 3, "query_pre_attn_scalar": 4, "mlp_bias": true,
  "final_logit_softcapping": 2})");

class EachFamily : public testing::TestWithParam<std::string> {
 protected:
  static std::unique_ptr<Model> Build(const Operations& operations = DenseOperations()) {
    Json config = kTinyConfig;
    config["model_type"] = GetParam();
    auto model = std::make_unique<Model>(ReadTransformerSpec(config), operations);
    model->parameters.Allocate(at::kCPU);
    model->parameters.InitializeRandomly(1);
    return model;
  }

  static StepDropout EveryDropout(const Model& model) {
    return {{.hidden = 0.2,
             .attention = 0.2,
             .activation = 0.2,
             .output = model.decoder_start ? 0.2 : 0,
             .adapter = 0.2}};
  }

  static Batch Pack(const Model& model, std::span<const TokenizedExample> examples = kExamples) {
    return model.Pack(examples, EveryDropout(model));
  }

  static void ExpectFiniteDifferences(const Model& model, const Batch& batch) {
    model.LossAndGradients(batch, {});
    for (const ParameterInfo& info : model.parameters.infos()) {
      if (info.frozen) continue;
      const at::Tensor weight = info.In(model.parameters.weights());
      const at::Tensor original = weight.clone();
      const at::Tensor gradient = info.In(model.parameters.gradients());
      const auto slope = gradient.norm().item<double>();
      // Along the gradient, leaning a random way so that a component left out of it would show.
      const at::Tensor noise = at::randn_like(gradient);
      const at::Tensor direction = gradient.div(slope + 1e-9).add(noise.div(noise.norm()));
      // The padding token's row gets no gradient from being read.
      if (info.group == ParameterGroup::kEmbedding) direction[0].zero_();
      const auto loss_at = [&](double distance) {
        weight.copy_(original.add(direction, distance));
        return model.Loss(batch).item<double>();
      };
      // A steep loss also bends sooner.
      const double step = std::min(0.003, 0.03 / slope);
      const double measured = (loss_at(step) - loss_at(-step)) / (2 * step);
      weight.copy_(original);
      EXPECT_NEAR(measured, gradient.mul(direction).sum().item<double>(), 0.005 * slope + 0.002)
          << info.name;
    }
  }
};

TEST_P(EachFamily, EveryGradientMatchesFiniteDifferencesWithDropoutOn) {
  const auto model = Build();
  ExpectFiniteDifferences(*model, Pack(*model));
  for (const ParameterInfo& info : model->parameters.infos())
    EXPECT_EQ(info.In(model->parameters.gradients()).any().item<bool>(), !info.frozen) << info.name;
}

TEST_P(EachFamily, SoDoAdaptersWithDropoutOfTheirOwn) {
  const DenseOperations dense;
  const auto model = Build(LoraOperations(dense, {.rank = 2, .alpha = 3}));
  model->parameters.weights().normal_(0, 0.2);
  ExpectFiniteDifferences(*model, Pack(*model));
  EXPECT_FALSE(model->Loss(model->Pack(kExamples, {{.adapter = 0.2}}))
                   .equal(model->Loss(model->Pack(kExamples))));
}

using EachFamilyWithLayerDrop = EachFamily;
INSTANTIATE_TEST_SUITE_P(Registered, EachFamilyWithLayerDrop,
                         testing::Values("bart", "m2m_100", "marian", "mbart"));

TEST_P(EachFamilyWithLayerDrop, SkipsWholeLayersAtItsRate) {
  const auto model = Build();
  int skipped = 0;
  for (uint64_t key = 0; key < 60; ++key) {
    model->parameters.ReplaceGradients();
    const Batch batch = model->Pack(kExamples, {{.decoder_layer = 0.3}, key});
    model->LossAndGradients(batch, {});
    std::map<int64_t, bool> ran;
    for (const ParameterInfo& info : model->parameters.infos())
      ran[info.sublayer] |= info.In(model->parameters.gradients()).any().item<bool>();
    // The last layer's feed-forward, and the attention before that.
    const int64_t last = model->AllSublayers().end - 2;
    EXPECT_EQ(ran[last], ran[last - 1]);
    skipped += ran[last] ? 0 : 1;
    if (key == 1) ExpectFiniteDifferences(*Build(), batch);
  }
  EXPECT_NEAR(skipped, 18, 9);
}

TEST_P(EachFamily, NeitherPackingNorChunksOfLogitsChangeTheResult) {
  const auto together = Build();
  const auto loss = together->LossAndGradients(Pack(*together), {0.5}).item<double>();
  const auto apart = Build(DenseOperations(Precision::kFp32, /*logits_at_once=*/30));
  double sum = 0;
  for (const size_t i : {2, 0, 1})
    sum += apart->LossAndGradients(Pack(*apart, {&kExamples[i], 1}), {0.5}).item<double>();
  EXPECT_NEAR(sum, loss, 1e-5 * loss);
  EXPECT_TRUE(apart->parameters.gradients().allclose(together->parameters.gradients(), 1e-3, 1e-5));
}

TEST_P(EachFamily, NoGradientChangesOnceItIsAnnouncedAsComplete) {
  const auto model = Build(DenseOperations(Precision::kFp32, /*logits_at_once=*/30));
  const at::Tensor& gradients = model->parameters.gradients();
  std::vector<std::pair<const ParameterInfo*, at::Tensor>> announced;
  const auto note = [&](int64_t sublayer) {
    for (const ParameterInfo& info : model->parameters.infos()) {
      if (sublayer ==
          (info.group == ParameterGroup::kHead ? model->AllSublayers().end : info.sublayer))
        announced.emplace_back(&info, info.In(gradients).clone());
    }
  };
  model->LossAndGradients(Pack(*model), {.on_gradients = note});
  ASSERT_EQ(announced.size(), model->parameters.infos().size() - 1);  // All but the embedding.
  for (const auto& [info, then] : announced)
    EXPECT_TRUE(then.equal(info->In(gradients))) << info->name;
}

INSTANTIATE_TEST_SUITE_P(Registered, EachFamily, testing::ValuesIn(ModelTypes()));

}  // namespace
}  // namespace muster

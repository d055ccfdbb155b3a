// Transformers is the reference with dropout off. These cover what it can't: the backward pass with
// dropout on, and the promise that packing and chunking change nothing.

#include "worker/trainer/layers/model.h"

#include <ATen/ops/randn_like.h>
#include <gtest/gtest.h>

#include "common/models/families.h"

namespace muster {
namespace {

const std::vector<std::vector<int32_t>> kSequences = {{5, 9, 5, 3, 1}, {7, 1},    {1},
                                                      {4, 4, 8, 1},    {6, 2, 1}, {1}};
const std::vector<TokenizedExample> kExamples = {{kSequences[0], kSequences[1], 11},
                                                 {kSequences[2], kSequences[3], 12},
                                                 {kSequences[4], kSequences[5], 13}};

class T5 : public testing::TestWithParam<bool> {
 protected:
  static std::unique_ptr<Model> Build(int64_t logits_at_once = 1000) {
    const bool original = GetParam();
    const Json config = {{"model_type", original ? "t5" : "mt5"},
                         {"vocab_size", 10},
                         {"d_model", 12},
                         {"num_heads", 2},
                         {"d_kv", 5},
                         {"d_ff", 9},
                         {"num_layers", 2},
                         {"dense_act_fn", "gelu_new"}};
    auto model = std::make_unique<Model>(ReadTransformerSpec(config),
                                         DenseOperations(Precision::kFp32, logits_at_once));
    model->parameters.Allocate(at::kCPU);
    model->parameters.InitializeRandomly(1);
    return model;
  }

  static Batch Pack(std::span<const TokenizedExample> examples) {
    return Batch::Pack(examples, 0, 0.2, at::kCPU);
  }
};

TEST_P(T5, EveryGradientMatchesFiniteDifferencesWithDropoutOn) {
  const auto model = Build();
  const Batch batch = Pack(kExamples);
  model->LossAndGradients(batch, {});
  for (const ParameterInfo& info : model->parameters.infos()) {
    const at::Tensor weight = info.In(model->parameters.weights());
    const at::Tensor original = weight.clone();
    const at::Tensor gradient = info.In(model->parameters.gradients());
    const auto slope = gradient.norm().item<double>();
    ASSERT_GT(slope, 0) << info.name;
    // Along the gradient, leaning a random way so that a component left out of it would show.
    const at::Tensor noise = at::randn_like(gradient);
    const at::Tensor direction = gradient.div(slope).add(noise.div(noise.norm()));
    const auto loss_at = [&](double distance) {
      weight.copy_(original.add(direction, distance));
      return model->Loss(batch).item<double>();
    };
    const double measured = (loss_at(0.003) - loss_at(-0.003)) / 0.006;
    weight.copy_(original);
    EXPECT_NEAR(measured, gradient.mul(direction).sum().item<double>(), 0.005 * slope + 0.002)
        << info.name;
  }
}

TEST_P(T5, NeitherPackingNorChunksOfLogitsChangeTheResult) {
  const auto together = Build();
  const auto loss = together->LossAndGradients(Pack(kExamples), {0.5}).item<double>();
  const auto apart = Build(/*logits_at_once=*/30);
  double sum = 0;
  for (const size_t i : {2, 0, 1})
    sum += apart->LossAndGradients(Pack({&kExamples[i], 1}), {0.5}).item<double>();
  EXPECT_NEAR(sum, loss, 1e-5 * loss);
  EXPECT_TRUE(apart->parameters.gradients().allclose(together->parameters.gradients(), 1e-3, 1e-5));
}

TEST_P(T5, NoGradientChangesOnceItIsAnnouncedAsComplete) {
  const auto model = Build(/*logits_at_once=*/30);
  const at::Tensor& gradients = model->parameters.gradients();
  std::vector<std::pair<const ParameterInfo*, at::Tensor>> announced;
  const auto note = [&](int64_t sublayer) {
    for (const ParameterInfo& info : model->parameters.infos()) {
      if (sublayer ==
          (info.group == ParameterGroup::kHead ? model->AllSublayers().end : info.sublayer))
        announced.emplace_back(&info, info.In(gradients).clone());
    }
  };
  model->LossAndGradients(Pack(kExamples), {.on_gradients = note});
  ASSERT_EQ(announced.size(), model->parameters.infos().size() - 1);  // All but the embedding.
  for (const auto& [info, then] : announced)
    EXPECT_TRUE(then.equal(info->In(gradients))) << info->name;
}

INSTANTIATE_TEST_SUITE_P(OriginalOrNot, T5, testing::Bool());

}  // namespace
}  // namespace muster

#include <numeric>
#include <random>

#include "common/job/job_file.h"
#include "common/job/layout_keys.h"
#include "common/models/families.h"
#include "common/plan/planner.h"
#include "tests/unit/testing.h"
#include "worker/trainer/layers/lora.h"
#include "worker/trainer/parallel/rank_place.h"

namespace muster {
namespace {

const std::vector<const char*> kConfigs = {
    R"({"model_type": "mt5"})",
    R"({"model_type": "t5"})",
    R"({"model_type": "t5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": false,
        "num_layers": 3, "num_decoder_layers": 5, "num_heads": 7, "d_ff": 1001})",
    R"({"model_type": "llama", "num_hidden_layers": 3})",
    R"({"model_type": "llama", "num_hidden_layers": 2, "tie_word_embeddings": true, "head_dim": 6,
        "num_attention_heads": 15, "num_key_value_heads": 5, "vocab_size": 1009})",
    R"({"model_type": "mistral"})"};

JobSettings JobWith(const std::vector<std::string>& overrides) {
  return ParseJob("{model: {from: m}, data: {train: t}}", "job", overrides).settings;
}

TEST(ModelShape, HasTheSublayersAndMatricesOfTheModel) {
  for (const char* text : kConfigs) {
    SCOPED_TRACE(text);
    const TransformerSpec spec = ReadTransformerSpec(Json::parse(text));
    const std::vector<SublayerShape> shapes = ShapesOf(spec);
    const auto model = std::make_unique<Model>(spec, DenseOperations());
    ASSERT_EQ(shapes.size(), model->sublayers.size());
    std::vector<std::string> described;
    for (size_t sublayer = 0; sublayer < shapes.size(); ++sublayer) {
      EXPECT_EQ(shapes[sublayer].in_encoder, std::cmp_less(sublayer, model->encoder_sublayers));
      for (const MatrixShape& matrix : shapes[sublayer].matrices)
        described.push_back(std::format("{} {}.weight {} {}", sublayer, matrix.module,
                                        matrix.outputs, matrix.inputs));
    }
    std::vector<std::string> built;
    double parameters = 0;
    for (const ParameterInfo& info : model->parameters.infos()) {
      if (!info.decays) continue;
      parameters += static_cast<double>(info.size());
      const size_t module = info.name.rfind('.', info.name.rfind('.') - 1) + 1;
      if (!info.IsOfVocabulary())
        built.push_back(std::format("{} {} {} {}", info.sublayer, info.name.substr(module),
                                    info.shape[0], info.shape[1]));
    }
    EXPECT_EQ(described, built);
    EXPECT_EQ(CountParameters(spec), parameters);
  }
}

TEST(Partition, SharesCoverEveryParameterOnceAndAreOwned) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int round = 0; round < 60; ++round) {
    const Json config = Json::parse(kConfigs[round % kConfigs.size()]);
    const Parallelism layout{static_cast<Sharding>(up_to(4) - 1), up_to(3), up_to(3)};
    const int ranks = layout.replica_size() * up_to(3);
    const TransformerSpec spec = ReadTransformerSpec(config);
    const auto model =
        std::make_unique<Model>(spec, LoraOperations(DenseOperations(), {.rank = up_to(3)}));
    const Partition partition(
        *model, CutPipeline(spec, Workload::AtItsLimits(JobWith({}), spec), layout.pipeline),
        /*by_parcel=*/false);
    for (const auto* infos : {&model->parameters.infos(), &model->parameters.fixed_infos()}) {
      for (const ParameterInfo& info : *infos) {
        std::vector<Box> shares;
        int64_t covered = 0;
        for (MeshCoordinate coordinate{layout, 0, ranks}; coordinate.rank < ranks;
             ++coordinate.rank) {
          const Box share = partition.Share(info, coordinate);
          ASSERT_EQ(share.Within(partition.Owned(info, coordinate))
                        .Within(partition.Held(info, coordinate))
                        .size(),
                    share.size());
          for (const Box& other : shares) ASSERT_EQ(share.Within(other).size(), 0) << info.name;
          shares.push_back(share);
          covered += share.size();
        }
        ASSERT_EQ(covered, info.size()) << info.name;
      }
    }
  }
}

TEST(CutPipeline, NoStageCostsMuchMoreThanItMust) {
  for (const char* text : kConfigs) {
    const TransformerSpec spec = ReadTransformerSpec(Json::parse(text));
    for (const Workload::Example example : {Workload::Example{500, 10}, {10, 500}}) {
      TokenLoad load;
      load.Add(example, spec);
      std::vector<double> costs;

      for (const SublayerShape& sublayer : ShapesOf(spec))
        costs.push_back(load.ProductsIn(sublayer));
      costs.back() += load.ProductsInHead(spec);
      const auto sum = [&](int64_t from, int64_t to) {
        return std::accumulate(&costs[0] + from, &costs[0] + to, 0.0);
      };
      for (int stages = 1; stages <= 6; ++stages) {
        const auto cuts = CutPipeline(spec, {.steps = {{example}}}, stages);
        for (int i = 0; i < stages; ++i) {
          ASSERT_LT(cuts[i], cuts[i + 1]);
          EXPECT_LE(sum(cuts[i], cuts[i + 1]),
                    sum(0, std::ssize(costs)) / stages + std::ranges::max(costs));
        }
      }
    }
  }
}

TEST(Planner, WhatItSaysWouldFitDoes) {
  const Json base = Json::parse(
      R"({"model_type": "mt5", "d_model": 768, "num_heads": 12, "d_ff": 2048, "num_layers": 12})");
  const Hardware small{.ranks = 4, .memory = 8e9};
  const std::string why = WhyItCannotFit(PlannedJob::Of(JobWith({}), base), small);
  EXPECT_THAT(why, HasSubstr("takes at least 9.3 GB, and has 8.0 GB. It would fit with "));
  const std::string layout = why.substr(why.rfind('{'));
  const PlannedJob mended = PlannedJob::Of(JobWith({"parallel=" + layout}), base);
  EXPECT_EQ(WhyItCannotFit(mended, small), "");
  EXPECT_TRUE(Predict(mended, mended.settings.layout, small).FitsIn(small));
}

TEST(Planner, AHeadThatMayBeTiedIsNoReasonToRefuse) {
  const Scratch scratch;
  std::vector<v1::Node> nodes(1);
  nodes[0].set_slots(1);
  nodes[0].mutable_platform()->set_device_kind("cuda");
  nodes[0].mutable_health()->add_gpus()->set_memory_bytes(4'000'000'000);
  const auto verdict = [&](bool tied) {
    const Json config = {{"model_type", "mt5"}, {"tie_word_embeddings", tied}};
    return WhyItCannotFit(JobWith({}), scratch.Write("config.json", config.dump()), nodes);
  };
  EXPECT_THAT(verdict(false), HasSubstr("takes at least 4.8 GB"));
  EXPECT_EQ(verdict(true), "");
}

TEST(Planner, LoraModulesMayBeWrittenWithCommas) {
  const auto sent = [](const std::string& modules) {
    const auto job = JobWith({"model.lora.rank=8", "model.lora.modules=" + modules});
    return Predict(PlannedJob::Of(job, Json::parse(kConfigs[3])), {}, {.ranks = 2}).wire_bytes;
  };
  // Two matrices in each of three layers, with two halves of 8 × 4,096 floats.
  EXPECT_EQ(sent("q_proj,v_proj"), 2 * 3 * 2 * 8 * 4096 * 4);
  EXPECT_EQ(sent("[q_proj, v_proj]"), sent("q_proj,v_proj"));
}

TEST(Planner, ASlowNetworkGetsALayoutThatSendsLess) {
  const PlannedJob job = PlannedJob::Of(JobWith({"train.batch_size=8"}), Json::parse(kConfigs[0]));
  const auto pick_over = [&](double network) {
    return MakePlan(job, {.ranks = 2, .memory = 12e9, .network = network}).pick.value();
  };
  EXPECT_TRUE(pick_over(1e12).recovers_live);
  EXPECT_LT(pick_over(1e8).wire_bytes, pick_over(1e12).wire_bytes / 3);
}

TEST(Hardware, RanksOfOneMachineShareItsMemoryAndHaveACardEach) {
  std::vector<v1::Node> nodes(3);
  for (v1::Node& node : nodes) {
    node.set_slots(2);
    node.set_machine("one");
    node.mutable_platform()->set_device_kind("cpu");
    node.mutable_health()->set_memory_bytes(24);
  }
  EXPECT_EQ(HardwareFor(JobWith({"resources.ranks=4"}).resources, nodes).value().memory, 6);
  nodes[0].set_machine("two");
  nodes[0].mutable_platform()->set_device_kind("cuda");
  for (const int bytes : {16, 12}) nodes[0].mutable_health()->add_gpus()->set_memory_bytes(bytes);
  EXPECT_EQ(HardwareFor(JobWith({}).resources, nodes).value().memory, 16);
  EXPECT_EQ(HardwareFor(JobWith({"resources.ranks=2"}).resources, nodes).value().memory, 12);
  EXPECT_FALSE(HardwareFor(JobWith({"resources.ranks=3"}).resources, nodes).value().gpu);
  EXPECT_FALSE(HardwareFor(JobWith({"resources.labels=other"}).resources, nodes));
}

}  // namespace
}  // namespace muster

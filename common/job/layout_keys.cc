#include "common/job/layout_keys.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {

void SetLayout(v1::JobSpec& spec, const Parallelism& layout) {
  v1::JobSpec::Parallel& keys = *spec.mutable_parallel();
  keys.clear_auto_();
  keys.set_shard(NameIn(kShardingNames, layout.shard));
  keys.set_tensor(layout.tensor);
  keys.set_pipeline(layout.pipeline);
  keys.set_host_optimizer(layout.host_optimizer);
}

std::string DescribeLayout(const Parallelism& layout) {
  std::vector<std::string> keys;
  if (layout.shard != Sharding::kNone || layout.replica_size() == 1)
    keys.push_back(std::format("shard: {}", NameIn(kShardingNames, layout.shard)));
  if (layout.tensor > 1) keys.push_back(std::format("tensor: {}", layout.tensor));
  if (layout.pipeline > 1) keys.push_back(std::format("pipeline: {}", layout.pipeline));
  if (layout.host_optimizer) keys.emplace_back("host_optimizer: true");
  return "{" + Join(keys) + "}";
}

Json LayoutToJson(const Parallelism& layout) {
  return {{"shard", NameIn(kShardingNames, layout.shard)},
          {"tensor", layout.tensor},
          {"pipeline", layout.pipeline},
          {"host_optimizer", layout.host_optimizer}};
}

std::string WhatParcelsRuleOut(const JobSettings& settings, const Parallelism& layout) {
  if (!settings.train.SumsByParcel()) return "";
  if (layout.tensor > 1) return "parallel.tensor";
  if (layout.pipeline > 1) return "parallel.pipeline";
  if (layout.shard > Sharding::kVocabulary)
    return std::format("parallel.shard: {}", NameIn(kShardingNames, layout.shard));
  // A sharded search rounds by the number of ranks, and its score picks the weights that are kept.
  if (layout.shard == Sharding::kVocabulary && !settings.validation.score.empty())
    return "parallel.shard: vocabulary with a validation.metric other than loss";
  return "";
}

void RequireWholeReplicas(const Parallelism& layout, int64_t ranks, std::string_view source) {
  if (ranks % layout.replica_size() == 0) return;
  FailInvalid(
      "parallel.tensor {} × parallel.pipeline {} needs a multiple of {} ranks, and {} {}; change "
      "one or the other",
      layout.tensor, layout.pipeline, layout.replica_size(), source, ranks);
}

void RequireWholeReplicas(const JobSettings& settings) {
  for (const int64_t ranks : {settings.resources.min_ranks, settings.resources.max_ranks})
    RequireWholeReplicas(settings.layout, ranks, "resources.ranks allows");
}

}  // namespace muster

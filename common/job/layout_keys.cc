#include "common/job/layout_keys.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

const char* ShardingName(Sharding shard) { return kShardingNames.at(static_cast<size_t>(shard)); }

}  // namespace

Parallelism LayoutOf(const v1::JobSpec& spec) {
  const v1::JobSpec::Parallel& keys = spec.parallel();
  Parallelism layout{.tensor = std::max(static_cast<int>(keys.tensor()), 1),
                     .pipeline = std::max(static_cast<int>(keys.pipeline()), 1),
                     .host_optimizer = keys.host_optimizer()};
  for (size_t i = 0; i < kShardingNames.size(); ++i) {
    if (keys.shard() == kShardingNames.at(i)) layout.shard = static_cast<Sharding>(i);
  }
  return layout;
}

void SetLayout(v1::JobSpec& spec, const Parallelism& layout) {
  v1::JobSpec::Parallel& keys = *spec.mutable_parallel();
  keys.clear_auto_();
  keys.set_shard(ShardingName(layout.shard));
  keys.set_tensor(layout.tensor);
  keys.set_pipeline(layout.pipeline);
  keys.set_host_optimizer(layout.host_optimizer);
}

std::string DescribeLayout(const Parallelism& layout) {
  std::vector<std::string> keys;
  if (layout.shard != Sharding::kNone || layout.replica_size() == 1)
    keys.push_back(std::format("shard: {}", ShardingName(layout.shard)));
  if (layout.tensor > 1) keys.push_back(std::format("tensor: {}", layout.tensor));
  if (layout.pipeline > 1) keys.push_back(std::format("pipeline: {}", layout.pipeline));
  if (layout.host_optimizer) keys.emplace_back("host_optimizer: true");
  return "{" + Join(keys) + "}";
}

Json LayoutToJson(const Parallelism& layout) {
  return {{"shard", ShardingName(layout.shard)},
          {"tensor", layout.tensor},
          {"pipeline", layout.pipeline},
          {"host_optimizer", layout.host_optimizer}};
}

void RequireWholeReplicas(const Parallelism& layout, int64_t ranks, std::string_view source) {
  if (ranks % layout.replica_size() == 0) return;
  FailInvalid(
      "parallel.tensor {} × parallel.pipeline {} needs a multiple of {} ranks, and {} {}; change "
      "one or the other",
      layout.tensor, layout.pipeline, layout.replica_size(), source, ranks);
}

void RequireWholeReplicas(const v1::JobSpec& spec) {
  for (const int64_t ranks : {spec.resources().ranks().min(), spec.resources().ranks().max()})
    RequireWholeReplicas(LayoutOf(spec), ranks, "resources.ranks allows");
}

}  // namespace muster

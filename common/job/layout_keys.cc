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
  Parallelism layout{.lanes = std::max(static_cast<int>(keys.tensor()), 1),
                     .segments = std::max(static_cast<int>(keys.pipeline()), 1),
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
  keys.set_tensor(layout.lanes);
  keys.set_pipeline(layout.segments);
  keys.set_host_optimizer(layout.host_optimizer);
}

std::string DescribeLayout(const Parallelism& layout) {
  std::vector<std::string> keys;
  if (layout.shard != Sharding::kNone || layout.team_size() == 1)
    keys.push_back(std::format("shard: {}", ShardingName(layout.shard)));
  if (layout.lanes > 1) keys.push_back(std::format("tensor: {}", layout.lanes));
  if (layout.segments > 1) keys.push_back(std::format("pipeline: {}", layout.segments));
  if (layout.host_optimizer) keys.emplace_back("host_optimizer: true");
  return "{" + Join(keys) + "}";
}

Json LayoutToJson(const Parallelism& layout) {
  return {{"shard", ShardingName(layout.shard)},
          {"tensor", layout.lanes},
          {"pipeline", layout.segments},
          {"host_optimizer", layout.host_optimizer}};
}

void RequireWholeTeams(const Parallelism& layout, int64_t ranks, std::string_view source) {
  if (ranks % layout.team_size() == 0) return;
  FailInvalid(
      "parallel.tensor {} × parallel.pipeline {} needs a multiple of {} ranks, and {} {}; change "
      "one or the other",
      layout.lanes, layout.segments, layout.team_size(), source, ranks);
}

void RequireWholeTeams(const v1::JobSpec& spec) {
  for (const int64_t ranks : {spec.resources().ranks().min(), spec.resources().ranks().max()})
    RequireWholeTeams(LayoutOf(spec), ranks, "resources.ranks allows");
}

}  // namespace muster

// Between a job's `parallel` section and the layout that it names.
#pragma once

#include <string>

#include "common/base/json.h"
#include "common/job/parallelism.h"
#include "proto/job.pb.h"

namespace muster {

Parallelism LayoutOf(const v1::JobSpec& spec);
// Replaces the whole section.
void SetLayout(v1::JobSpec& spec, const Parallelism& layout);

// As in a job file, without the keys that are at their defaults: "{shard: all, tensor: 2}".
std::string DescribeLayout(const Parallelism& layout);
Json LayoutToJson(const Parallelism& layout);

// Throws kInvalid unless the ranks make whole replicas. `source` says where their number is from.
void RequireWholeReplicas(const Parallelism& layout, int64_t ranks, std::string_view source);
// Of a job that is to run on a cluster, at both ends of its range.
void RequireWholeReplicas(const v1::JobSpec& spec);

}  // namespace muster

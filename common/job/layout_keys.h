// From a layout to a job's `parallel` section.
#pragma once

#include <string>

#include "common/base/json.h"
#include "common/job/settings.h"

namespace muster {

// Replaces the whole section.
void SetLayout(v1::JobSpec& spec, const Parallelism& layout);

// As in a job file, without the keys that are at their defaults: "{shard: all, tensor: 2}".
std::string DescribeLayout(const Parallelism& layout);
Json LayoutToJson(const Parallelism& layout);

// If the job is reproducible anywhere, and wouldn't be in that layout: the keys at fault.
std::string WhatParcelsRuleOut(const JobSettings& settings, const Parallelism& layout);

// Throws kInvalid unless the ranks make whole replicas. `source` says where their number is from.
void RequireWholeReplicas(const Parallelism& layout, int64_t ranks, std::string_view source);
// Of a job that is to run on a cluster, at both ends of its range.
void RequireWholeReplicas(const JobSettings& settings);

}  // namespace muster

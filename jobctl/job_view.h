// A job, as `status` and `list` show it.
#pragma once

#include <optional>
#include <string>

#include "common/base/json.h"
#include "proto/cluster.pb.h"

namespace muster {

Json JobToJson(const v1::Job& job);
// Null if the job has none.
Json MirrorToJson(const v1::Job& job);
Json LimitsToJson(const v1::Limits& limits);
// "120/300", or "-" until the total is known.
std::string StepsOf(const v1::Job& job);
// Of the time since the job started, pauses aside, the share spent on steps that were kept.
std::optional<double> UsefulShare(const v1::Job& job);
bool HasEnded(const v1::Job& job);

}  // namespace muster

// The JSON that both jobctl and `muster-trainer run` print. Scripts rely on these keys.
#pragma once

#include "common/base/json.h"
#include "proto/cluster.pb.h"

namespace muster {

Json MetricsToJson(const v1::StepMetrics& row);
// Holds no timing, so it is equal for runs that are equal.
Json ResultToJson(const v1::Result& result);
Json InputsToJson(const v1::JobInputs& inputs);
Json PlatformToJson(const v1::Platform& platform);

}  // namespace muster

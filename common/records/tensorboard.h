// Event files that TensorBoard reads.
#pragma once

#include <string>

#include "common/base/json.h"

namespace muster {

// A folder holds one run, so the name needs no time or host.
inline constexpr const char* kTensorBoardFile = "events.out.tfevents.muster";

// What a file starts with.
std::string TensorBoardHeader();
// One row of MetricsToJson, with a chart for each of its numbers.
std::string TensorBoardRecord(const Json& row);

}  // namespace muster

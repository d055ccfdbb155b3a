#pragma once

#include <span>
#include <string>
#include <vector>

#include "worker/trainer/data/cache/data_cache.h"
#include "worker/trainer/data/sources.h"

namespace muster {

// Looks at the start of each file, and gives every source the one reading that the job has. The
// training data decides what the model is asked; in a job that has none, `trained_with` does, which
// is what the model's export recorded. Returns warnings of what stays in doubt.
std::vector<std::string> DecideReading(const DataSettings& data, const Json& trained_with,
                                       const DataCache& cache, std::span<PlacedSource> sources);

}  // namespace muster

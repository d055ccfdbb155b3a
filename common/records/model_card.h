#pragma once

#include <string>

#include "proto/cluster.pb.h"

namespace muster {

inline constexpr const char* kModelCardFile = "README.md";

// The README.md of an export with the weights of `step`. It takes the job's spec, inputs, platforms
// and result. `scores` is the text of scores.json, or empty.
std::string ModelCard(const v1::Job& job, int64_t step, const std::string& weights_sha256,
                      const std::string& scores);

}  // namespace muster

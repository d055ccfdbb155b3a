#pragma once

#include <string>

#include "common/base/json.h"
#include "proto/cluster.pb.h"

namespace muster {

inline constexpr const char* kModelCardFile = "README.md";

// Of the weights that a card goes with.
struct CardFacts {
  std::vector<int64_t> steps;  // Whose weights it has; with several, their means.
  std::string weights_sha256;
  std::string scores;  // The job's scores.json, or empty.
  Json config;         // The config.json of the model that the job started from.
  bool is_adapter = false;
};

// Markdown, with the header that the Hub reads. It names no folder of any machine.
std::string ModelCard(const v1::Job& job, const CardFacts& facts);

}  // namespace muster

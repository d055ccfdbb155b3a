#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/scores/scores.h"
#include "jobctl/client.h"

namespace muster {

// A job's predictions, ready to be scored on any sample of them.
struct Rescored {
  std::unique_ptr<Scorer> scorer;
  std::vector<std::string> references;  // Each example's first.
};

// The job must have scores.
Rescored Rescore(const Client& client, const v1::Job& job);

}  // namespace muster

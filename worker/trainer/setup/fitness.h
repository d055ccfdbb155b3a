#pragma once

#include <string>
#include <vector>

#include "worker/trainer/setup/prepared_job.h"

namespace muster {

// Throws kInvalid if the model can't take this data, and returns what could spoil the run.
std::vector<std::string> CheckFitness(const PreparedJob& job);

}  // namespace muster

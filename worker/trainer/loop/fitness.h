#pragma once

#include <string>
#include <vector>

#include "worker/trainer/data/dataset.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/weights/architecture.h"

namespace muster {

// Throws kInvalid if the model can't take this data, and returns what could spoil the run.
std::vector<std::string> CheckFitness(const v1::JobSpec& spec, const Dataset& dataset,
                                      const Architecture& architecture, const Tokenizer& tokenizer);

}  // namespace muster

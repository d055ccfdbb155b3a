#pragma once

#include <string>
#include <vector>

#include "common/models/transformer_spec.h"
#include "worker/trainer/data/dataset.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {

// Throws kInvalid if the model can't take this data, and returns what could spoil the run.
std::vector<std::string> CheckFitness(const JobSettings& settings, const Dataset& dataset,
                                      const TransformerSpec& model, const Tokenizer& tokenizer);

}  // namespace muster

#pragma once

#include <vector>

#include "worker/trainer/data/dataset.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

// Leaves `pretrained` with the tokens that the data needs, and returns their old ids. Every token
// of the data must have a row. `rules` is data.rules.
std::vector<int64_t> TrimVocabulary(const Dataset& dataset, const Tokenizer& tokenizer,
                                    int64_t rules, Pretrained& pretrained);

}  // namespace muster

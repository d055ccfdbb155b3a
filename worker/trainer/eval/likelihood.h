#pragma once

#include <functional>
#include <span>
#include <vector>

#include "worker/trainer/layers/model.h"

namespace muster {

// Each example's loss, summed over its target. It works on about `token_limit` tokens at once, and
// calls `on_batch` in between.
std::vector<double> LossOfEach(const Model& model, std::span<const TokenizedExample> examples,
                               int64_t token_limit, const std::function<void()>& on_batch);

}  // namespace muster

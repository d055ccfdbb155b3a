#include "worker/trainer/eval/likelihood.h"

#include <numeric>

namespace muster {

std::vector<double> LossOfEach(const Model& model, std::span<const TokenizedExample> examples,
                               int64_t token_limit, const std::function<void()>& on_batch) {
  std::vector<double> losses;
  while (model.route->Passes(examples.empty() ? 0 : 1) > 0) {
    size_t count = 0;
    for (int64_t tokens = 0; count < examples.size(); ++count) {
      tokens += std::ssize(examples[count].source) + std::ssize(examples[count].target);
      if (tokens > token_limit && count > 0) break;
    }
    const at::Tensor losses_t = model.Losses(model.Pack(examples.first(count))).cpu();
    const float* next = losses_t.const_data_ptr<float>();
    for (const TokenizedExample& example : examples.first(count)) {
      losses.push_back(std::accumulate(next, next + example.target.size(), 0.0));
      next += example.target.size();
    }
    examples = examples.subspan(count);
    on_batch();
  }
  return losses;
}

}  // namespace muster

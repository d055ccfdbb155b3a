#include "worker/trainer/adapt/token_vectors.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/hash.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr int64_t kLeastCount = 5;
constexpr int64_t kWindow = 5;
constexpr int kNegatives = 10;
constexpr size_t kShortestGram = 3;
constexpr size_t kLongestGram = 6;
constexpr double kFirstRate = 0.05;
// Tokens that make up more of the text than this are passed over more and more.
constexpr double kFrequent = 1e-3;
// A small text gets more epochs, up to this many tokens in all.
constexpr int64_t kTokenBudget = 5'000'000;
constexpr int64_t kMostEpochs = 30;

// In lanes, which the compiler may vectorise without reordering a sum.
float Dot(const TokenVector& a, const TokenVector& b) {
  std::array<float, 16> lanes{};
  for (size_t i = 0; i < a.size(); i += lanes.size()) {
    for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += a[i + lane] * b[i + lane];
  }
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

void AddScaled(TokenVector& to, const TokenVector& from, float scale) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += scale * from[i];
}

std::vector<std::string> GramsOf(const std::string& spelling) {
  const std::string marked = "<" + spelling + ">";
  std::vector<size_t> starts;
  for (size_t next = 0; next < marked.size(); NextCharacter(marked, next)) starts.push_back(next);
  starts.push_back(marked.size());
  std::vector<std::string> grams;
  for (size_t length = kShortestGram; length <= kLongestGram; ++length) {
    for (size_t i = 0; i + length < starts.size(); ++i)
      grams.push_back(marked.substr(starts[i], starts[i + length] - starts[i]));
  }
  return grams;
}

class SkipGram {
 public:
  SkipGram(const std::vector<int64_t>& counts, std::span<const std::string> spellings, uint64_t key)
      : key_(key), parts_(counts.size()), keep_(counts.size()), outputs_(counts.size()) {
    const auto total = static_cast<double>(std::reduce(counts.begin(), counts.end()));
    absl::flat_hash_map<std::string, size_t> grams;
    size_t inputs = 0;
    for (size_t token = 0; token < counts.size(); ++token) {
      if (counts[token] < kLeastCount) continue;
      parts_[token] = {inputs++};
      for (const std::string& gram : GramsOf(spellings[token])) {
        const auto [entry, added] = grams.emplace(gram, inputs);
        if (added) ++inputs;
        parts_[token].push_back(entry->second);
      }
      const double rarity = kFrequent * total / static_cast<double>(counts[token]);
      keep_[token] = std::sqrt(rarity) + rarity;
      negatives_.insert(negatives_.end(), std::llround(std::sqrt(counts[token])),
                        static_cast<int32_t>(token));
    }
    inputs_.resize(inputs);
    for (TokenVector& input : inputs_) {
      for (float& value : input)
        value = static_cast<float>(2 * Uniform() - 1) / static_cast<float>(input.size());
    }
  }

  void Read(const std::vector<int32_t>& text, float rate) {
    std::vector<int32_t> kept;
    std::ranges::copy_if(text, std::back_inserter(kept),
                         [&](int32_t token) { return Uniform() < keep_[token]; });
    for (int64_t centre = 0; centre < std::ssize(kept); ++centre) {
      const TokenVector hidden = VectorOf(kept[centre]);
      TokenVector gradient{};
      const auto reach = static_cast<int64_t>(1 + Draw() % kWindow);
      for (int64_t i = std::max<int64_t>(centre - reach, 0);
           i < std::min(centre + reach + 1, std::ssize(kept)); ++i) {
        if (i != centre) Predict(hidden, kept[i], rate, gradient);
      }
      for (const size_t part : parts_[kept[centre]]) AddScaled(inputs_[part], gradient, 1);
    }
  }

  TokenVector VectorOf(int32_t token) const {
    TokenVector mean{};
    const float share = 1 / static_cast<float>(parts_[token].size());
    for (const size_t part : parts_[token]) AddScaled(mean, inputs_[part], share);
    return mean;
  }

 private:
  uint64_t Draw() { return HashWords({key_ + draws_++}); }
  double Uniform() { return static_cast<double>(Draw() >> 11) * 0x1p-53; }

  void Predict(const TokenVector& hidden, int32_t neighbour, float rate, TokenVector& gradient) {
    for (int i = 0; i <= kNegatives; ++i) {
      const int32_t token = i == 0 ? neighbour : negatives_[Draw() % negatives_.size()];
      if (i > 0 && token == neighbour) continue;
      const float likelihood = 1 / (1 + std::exp(-Dot(hidden, outputs_[token])));
      const float step = rate * ((i == 0 ? 1.0F : 0.0F) - likelihood);
      AddScaled(gradient, outputs_[token], step);
      AddScaled(outputs_[token], hidden, step);
    }
  }

  uint64_t key_;
  uint64_t draws_ = 0;
  std::vector<std::vector<size_t>> parts_;  // Each token's own input, then its grams'.
  std::vector<double> keep_;
  std::vector<int32_t> negatives_;
  std::vector<TokenVector> inputs_;
  std::vector<TokenVector> outputs_;
};

}  // namespace

std::map<int32_t, TokenVector> LearnTokenVectors(std::span<const std::vector<int32_t>> texts,
                                                 std::span<const std::string> spellings,
                                                 uint64_t key) {
  std::vector<int64_t> counts(spellings.size());
  int64_t total = 1;
  for (const std::vector<int32_t>& text : texts) {
    for (const int32_t token : text) ++counts[token];
    total += std::ssize(text);
  }
  SkipGram model(counts, spellings, key);
  const int64_t epochs = std::clamp<int64_t>(kTokenBudget / total, 1, kMostEpochs);
  double done = 0;
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    for (const std::vector<int32_t>& text : texts) {
      model.Read(text, static_cast<float>(kFirstRate * (1 - done)));
      done += static_cast<double>(text.size()) / static_cast<double>(epochs * total);
    }
  }
  std::map<int32_t, TokenVector> vectors;
  for (int32_t token = 0; token < std::ssize(counts); ++token) {
    if (counts[token] >= kLeastCount) vectors[token] = model.VectorOf(token);
  }
  return vectors;
}

}  // namespace muster

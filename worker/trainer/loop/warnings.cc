#include "worker/trainer/loop/warnings.h"

#include <algorithm>
#include <format>

namespace muster {

std::optional<std::string> StragglerWatch::Add(std::span<const double> seconds,
                                               std::span<const double> tokens) {
  if (reported_ || tokens.size() < 2) return std::nullopt;
  seconds_.resize(seconds.size());
  tokens_.resize(seconds.size());
  for (size_t rank = 0; rank < seconds.size(); ++rank) {
    seconds_[rank] += seconds[rank];
    tokens_[rank] += tokens[rank];
  }
  // A window long in both steps and time, so that one hiccup accuses no one.
  if (++steps_ < 20 || std::ranges::max(seconds_) < 10) return std::nullopt;
  std::vector<std::pair<double, size_t>> paces;
  for (size_t rank = 0; rank < seconds.size(); ++rank) {
    if (tokens_[rank] > 0) paces.emplace_back(seconds_[rank] / tokens_[rank], rank);
  }
  *this = {};
  if (paces.size() < 2) return std::nullopt;
  std::ranges::sort(paces);
  const double slowdown = paces.back().first / paces[(paces.size() - 1) / 2].first;
  reported_ = slowdown > 2;
  if (!reported_) return std::nullopt;
  return std::format(
      "rank {} is a straggler: it takes {:.1f} times as long for a token as the others; "
      "check its node, drain it, or share by speed with train.reproducible: anywhere",
      paces.back().second, slowdown);
}

}  // namespace muster

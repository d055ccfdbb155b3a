#include "common/scores/bootstrap.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "common/base/hash.h"

namespace muster {

void ForEachResample(std::span<const size_t> examples,
                     const std::function<void(std::span<const size_t>)>& visit) {
  std::vector<size_t> drawn(examples.size());
  for (size_t round = 0; round < kResamples; ++round) {
    const uint64_t key = RandomKey(0, RandomUse::kBootstrap, static_cast<int64_t>(round));
    for (size_t i = 0; i < examples.size(); ++i)
      drawn[i] = examples[HashWords({key + i}) % examples.size()];
    visit(drawn);
  }
}

double PairedPValue(size_t count,
                    const std::function<double(std::span<const size_t>)>& difference) {
  std::vector<size_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  const double real = std::abs(difference(all));
  // sacreBLEU's count would call two systems with the same predictions different.
  if (real == 0) return 1;
  std::vector<double> sizes;
  ForEachResample(
      all, [&](std::span<const size_t> drawn) { sizes.push_back(std::abs(difference(drawn))); });
  const double mean = std::reduce(sizes.begin(), sizes.end()) / kResamples;
  const auto larger = std::ranges::count_if(sizes, [&](double size) { return size - mean > real; });
  return static_cast<double>(larger + 1) / (kResamples + 1);
}

}  // namespace muster

#include "worker/trainer/parallel/sum_scales.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace muster {
namespace {

constexpr int kHeadroom = 3;  // In bits, as is the next.
constexpr int kMostWasted = 6;
constexpr int64_t kStepsToHalve = 8;
constexpr int kLowest = -90;  // Any scale, and its inverse, is then a normal float.
constexpr int kHighest = 128;

}  // namespace

int SumScales::ExponentOf(size_t sum) const {
  return sum < exponents_.size() ? static_cast<uint8_t>(exponents_[sum]) + kLowest : 0;
}

float SumScales::ScaleOf(size_t sum, int64_t terms) const {
  const auto for_terms = static_cast<int>(std::bit_width(static_cast<uint64_t>(terms)));
  return std::ldexp(1.0F, 31 - kHeadroom - for_terms - ExponentOf(sum));
}

void SumScales::Check(std::span<const double> peaks) {
  const auto found = [&](size_t sum) {
    return peaks[sum] == 0 ? ExponentOf(sum)
                           : std::clamp(std::ilogb(peaks[sum]) + 1, kLowest, kHighest);
  };
  misfit_ = exponents_.empty();
  for (size_t sum = 0; sum < peaks.size(); ++sum) {
    const int rise = found(sum) - ExponentOf(sum);
    misfit_ |= rise > kHeadroom || rise < -kMostWasted;
  }
  std::string next;
  for (size_t sum = 0; sum < peaks.size(); ++sum) {
    const int remembered = ExponentOf(sum) - (step_ % kStepsToHalve == 0 ? 1 : 0);
    next += static_cast<char>((misfit_ ? found(sum) : std::max(found(sum), remembered)) - kLowest);
  }
  exponents_ = next;
}

}  // namespace muster

// Resamples of a test set, drawn with replacement. They are the same every time.
#pragma once

#include <functional>
#include <span>

namespace muster {

inline constexpr size_t kResamples = 1000;

void ForEachResample(std::span<const size_t> examples,
                     const std::function<void(std::span<const size_t>)>& visit);

// The chance of so large a difference between two systems that are equally good, by the paired
// bootstrap as sacreBLEU does it. `difference` is between their scores on some of `count` examples.
double PairedPValue(size_t count, const std::function<double(std::span<const size_t>)>& difference);

}  // namespace muster

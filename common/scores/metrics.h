// Every score is a function of counts that add up over examples, so any subset, and any resample,
// is scored without reading its text again.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "common/job/choices.h"
#include "common/scores/pieces.h"

namespace muster {

// From 0 to 100, in the order of kTextMetricNames.
using MetricValues = std::array<double, kTextMetricNames.size()>;

class Tally {
 public:
  Tally() = default;
  // Of one example, which has at least one reference.
  Tally(std::string_view hypothesis, std::span<const std::string> references,
        const PieceSplitter& pieces);

  Tally& operator+=(const Tally& other);
  MetricValues Values() const;

  // Of the n-grams of one length.
  struct Overlap {
    double hypothesis = 0;
    double reference = 0;
    double shared = 0;
  };
  using BleuCounts = std::array<Overlap, 4>;
  using ChrfCounts = std::array<Overlap, 8>;  // Of characters, then for chrF++ of words.
  using RougeSums = std::array<double, 3>;

 private:
  double examples_ = 0;
  std::array<BleuCounts, 6> bleu_{};  // By 13a, ICU, zh, intl, characters and pieces.
  std::array<ChrfCounts, 2> chrf_{};  // Without words, and with them.
  std::array<RougeSums, 3> rouge_{};  // By ICU, ASCII, and ASCII with stems.
};

}  // namespace muster

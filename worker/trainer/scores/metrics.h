// Every score is a function of counts that add up over examples, so any subset, and any resample,
// is scored without reading its text again.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

namespace muster {

inline constexpr std::array<std::string_view, 14> kMetricNames = {"bleu",
                                                                  "bleu1",
                                                                  "chrf",
                                                                  "rouge1",
                                                                  "rouge2",
                                                                  "rougeL",
                                                                  "bleu_icu",
                                                                  "bleu1_icu",
                                                                  "rouge1_ascii",
                                                                  "rouge2_ascii",
                                                                  "rougeL_ascii",
                                                                  "rouge1_ascii_stemmed",
                                                                  "rouge2_ascii_stemmed",
                                                                  "rougeL_ascii_stemmed"};

// From 0 to 100, in the order of kMetricNames.
using MetricValues = std::array<double, kMetricNames.size()>;

class Tally {
 public:
  Tally() = default;
  // Of one example, which has at least one reference.
  Tally(std::string_view hypothesis, std::span<const std::string> references);

  Tally& operator+=(const Tally& other);
  MetricValues Values() const;

  // Of the n-grams of one length.
  struct Overlap {
    double hypothesis = 0;
    double reference = 0;
    double shared = 0;
  };
  using BleuCounts = std::array<Overlap, 4>;
  using ChrfCounts = std::array<Overlap, 6>;
  using RougeSums = std::array<double, 3>;

 private:
  double examples_ = 0;
  std::array<BleuCounts, 2> bleu_{};  // By 13a and by ICU.
  ChrfCounts chrf_{};
  std::array<RougeSums, 3> rouge_{};  // By ICU, ASCII, and ASCII with stems.
};

}  // namespace muster

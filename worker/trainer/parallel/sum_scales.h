#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace muster {

// The scales at which gradients become integers. Each follows the largest term that its sum has
// lately had, as a power of two, so they are part of the training state.
class SumScales {
 public:
  // `exponents` are those that the step before left; empty before the first.
  SumScales(std::string exponents, int64_t step) : exponents_(std::move(exponents)), step_(step) {}

  // With it, that many `terms` can't overflow unless Check finds fault with their peak.
  float ScaleOf(size_t sum, int64_t terms) const;
  // Takes each sum's largest magnitude in this step, which must be finite, and moves the scales.
  void Check(std::span<const double> peaks);
  // Whether a sum may have overflowed, or was too coarse, so that the step must be done again.
  bool misfit() const { return misfit_; }
  const std::string& exponents() const { return exponents_; }

 private:
  int ExponentOf(size_t sum) const;

  std::string exponents_;  // A byte for each sum. Its terms were below 2 to this.
  int64_t step_;
  bool misfit_ = false;
};

}  // namespace muster

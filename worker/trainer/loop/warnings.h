#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace muster {

// Notices a rank that keeps the others waiting, and says so once.
class StragglerWatch {
 public:
  // Takes each rank's time and tokens for one step.
  std::optional<std::string> Add(std::span<const double> seconds, std::span<const double> tokens);

 private:
  std::vector<double> seconds_;
  std::vector<double> tokens_;
  int steps_ = 0;
  bool reported_ = false;
};

}  // namespace muster

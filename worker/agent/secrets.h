#pragma once

#include <string>
#include <vector>

#include "proto/worker.pb.h"

namespace muster {

// Everyone who can view a job reads what it prints. This hides its secrets, Hub tokens, and the
// values of this process's variables that are named like secrets, which a job's processes inherit.
class SecretFilter {
 public:
  explicit SecretFilter(const v1::Launch& launch = {});

  std::string operator()(std::string text) const;
  // The most bytes that one of them has.
  size_t longest() const;

 private:
  std::vector<std::string> values_;  // Longest first, since one may hold another.
};

}  // namespace muster

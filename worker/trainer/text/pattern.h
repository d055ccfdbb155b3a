#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace muster {

// A regular expression or a plain string, as tokenizer.json gives it. Safe to share between
// threads.
class Pattern {
 public:
  explicit Pattern(const nlohmann::json& pattern);

  // Gives each match's first byte, and the one after its last.
  void ForEachMatch(std::string_view text, const std::function<void(size_t, size_t)>& visit) const;

 private:
  struct Compiled;

  std::string text_;
  std::shared_ptr<const Compiled> compiled_;  // Null for a plain string.
};

}  // namespace muster

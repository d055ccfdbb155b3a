// The part of Jinja that chat templates use, set up as Transformers sets it up. A template comes
// with a model and isn't trusted, so it can reach nothing but its variables, and its work is
// bounded.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace muster::jinja {

struct Node;

// Safe to share between threads. Errors are kInvalid, and start with the template's line.
class Template {
 public:
  explicit Template(std::string_view source);

  // `variables` is an object. `today` is what strftime_now takes for the present.
  std::string Render(const Json& variables, std::chrono::year_month_day today = {}) const;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace muster::jinja

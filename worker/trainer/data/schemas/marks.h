// The ways in which a file says that a reply is bad, or is not to be trained on.
#pragma once

#include <optional>
#include <string_view>

#include "common/base/json.h"

namespace muster {

inline constexpr const char* kMarkedAsBad = "marked as bad, or as not for training";

// Whether this member of a row or a turn lets its reply be trained on. Nothing if it is no such
// mark. `numbers_judge` says that a `label` of 0 is a verdict, and not the number of a class.
std::optional<bool> MarkAllows(std::string_view key, const Json& value, bool numbers_judge);

}  // namespace muster

#pragma once

#include <cstddef>
#include <string_view>

namespace muster {

// The fewest bytes to insert, remove or replace.
size_t EditDistance(std::string_view a, std::string_view b);
// Whether `typed` could be a slip of the hand for `meant`, whatever the letter case.
bool IsSlipFor(std::string_view typed, std::string_view meant);

}  // namespace muster

#pragma once

#include <string>
#include <vector>

namespace muster {

using Table = std::vector<std::vector<std::string>>;

// With aligned columns. A cell's line breaks become spaces.
std::string FormatTable(const Table& rows);

}  // namespace muster

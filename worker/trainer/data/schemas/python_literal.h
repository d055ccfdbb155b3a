#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace muster {

// pandas writes a list or a dict into a table's cell as Python prints it, and NumPy's arrays have
// no commas. Returns the same in JSON, or nothing if the text is no such thing.
std::optional<std::string> PythonLiteralAsJson(std::string_view text);

}  // namespace muster

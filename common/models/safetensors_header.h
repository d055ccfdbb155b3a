// The header of a safetensors file. It needs no LibTorch, so jobctl can use it too.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

struct SafetensorsEntry {
  std::string type;  // Such as "F32".
  std::vector<int64_t> shape;
  std::string_view bytes;
};

// The entries point into `file`. Throws kInvalid with the cause alone.
std::map<std::string, SafetensorsEntry> ParseSafetensors(std::string_view file);

// All that comes before the data of these tensors, which must follow in the map's order. They are
// all "F32" or all "BF16".
std::string SafetensorsHeader(const std::map<std::string, std::vector<int64_t>>& shapes,
                              std::string_view type);

}  // namespace muster

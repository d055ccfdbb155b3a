#include "common/models/safetensors_header.h"

#include <cstring>
#include <numeric>

#include "common/base/error.h"
#include "common/base/json.h"

namespace muster {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

}  // namespace

std::map<std::string, SafetensorsEntry> ParseSafetensors(std::string_view file) {
  uint64_t header_size = 0;
  if (file.size() < sizeof header_size) FailInvalid("it is cut short");
  std::memcpy(&header_size, file.data(), sizeof header_size);
  file.remove_prefix(sizeof header_size);
  if (header_size > std::min<uint64_t>(file.size(), kMaxHeaderBytes)) {
    FailInvalid("it is not a safetensors file, or is cut short");
  }
  const Json header = ParseJson(file.substr(0, header_size), "its header");
  file.remove_prefix(header_size);
  std::map<std::string, SafetensorsEntry> entries;
  try {
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") continue;
      const uint64_t begin = entry.at("data_offsets").at(0);
      const uint64_t end = entry.at("data_offsets").at(1);
      if (begin > end || end > file.size()) FailInvalid("it is cut short");
      entries[name] = {entry.at("dtype"), entry.at("shape"), file.substr(begin, end - begin)};
    }
  } catch (const Json::exception& error) {
    FailInvalid("its header is malformed ({})", error.what());
  }
  return entries;
}

std::string SafetensorsHeader(const std::map<std::string, std::vector<int64_t>>& shapes,
                              std::string_view type) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, shape] : shapes) {
    const int64_t bytes =
        std::reduce(shape.begin(), shape.end(), int64_t{type == "F32" ? 4 : 2}, std::multiplies());
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the data.
  const uint64_t size = text.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

}  // namespace muster

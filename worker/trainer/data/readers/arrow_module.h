// The interface of muster-arrow.so, which reads Parquet and Arrow files.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace muster {

struct ArrowLimits {
  size_t row_bytes = 0;
  int depth = 0;
};

inline bool IsArrowOrParquet(std::string_view start) {
  return start.starts_with("PAR1\x15") || start.starts_with("ARROW1") ||
         start.starts_with("\xff\xff\xff\xff");
}

// Gives `take` each row, and lets its exceptions pass. A fault of the file's is left in `error`.
extern "C" void MusterReadArrow(const char* path, ArrowLimits limits,
                                const std::function<void(nlohmann::ordered_json)>& take,
                                std::string& error);

}  // namespace muster

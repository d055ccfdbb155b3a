// The interface of muster-arrow.so: all that is read through Arrow. A fault of a file's is thrown
// as kInvalid, with no location.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

struct ArrowLimits {
  size_t row_bytes = 0;
  int depth = 0;
  bool parses_json = true;  // A column of the type arrow.json gives its value, and not its text.
};

struct CsvCell {
  std::string text;
  bool quoted = false;
};

enum class Compression : uint8_t { kGzip, kZstd, kBzip2, kLz4, kXz };

// Fills the buffer, or as much of it as the file has left, and returns how much that was.
using ByteReader = std::function<size_t(std::span<char>)>;

inline bool IsArrowOrParquet(std::string_view start) {
  return start.starts_with("PAR1\x15") || start.starts_with("ARROW1") ||
         start.starts_with("\xff\xff\xff\xff");
}

extern "C" {
// Gives `take` each row of a Parquet or Arrow file, and lets its exceptions pass.
void MusterReadArrow(const char* path, ArrowLimits limits,
                     const std::function<void(nlohmann::ordered_json)>& take);
void MusterDecompress(const char* path, Compression compression, ByteReader& reader);
// Splits the text's first record, which must end with a line break, and returns its size. Returns 0
// if the text ends before the record does.
size_t MusterSplitRecord(std::string_view text, char delimiter, bool quoting,
                         std::vector<CsvCell>& cells);
}

struct ArrowModule {
  decltype(&MusterReadArrow) read_rows;
  decltype(&MusterDecompress) decompress;
  decltype(&MusterSplitRecord) split_record;
};

// The first call loads it.
const ArrowModule& Arrow();

}  // namespace muster

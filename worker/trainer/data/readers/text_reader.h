#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "worker/trainer/data/readers/byte_source.h"

namespace muster {

inline constexpr size_t kMaxRowBytes = size_t{16} << 20;

// A text file as UTF-8 whose lines end with LF, however it was saved or compressed. A file that is
// taken to be UTF-8 already is passed on unchecked, so that one bad row needn't spoil the rest.
class TextReader {
 public:
  // `encoding` is for a file that has no byte order mark. Empty means one of Unicode's.
  explicit TextReader(const NamedPath& file, const std::string& encoding = "");
  ~TextReader();

  // The text ahead: at first some tens of kilobytes, and less than `least` only at the end.
  std::string_view Peek(size_t least = 1);
  // At most what Peek gave.
  void Skip(size_t bytes);
  // Without its line break. Throws kInvalid past kMaxRowBytes.
  bool ReadLine(std::string& line);

  // Of the text ahead, from 1.
  int64_t line_number() const { return line_number_; }
  [[noreturn]] void FailTooLong(int64_t line) const;

 private:
  class Decoder;

  void Take(std::string_view bytes);

  std::string name_;
  ByteSource source_;
  std::unique_ptr<Decoder> decoder_;  // Null for UTF-8.
  std::string buffer_;
  size_t position_ = 0;
  bool ended_ = false;
  bool cr_ends_lines_ = false;
  bool held_cr_ = false;  // The last chunk ended with one, whose meaning depends on the next.
  int64_t line_number_ = 1;
};

// Both throw kInvalid, with no location.
[[noreturn]] void FailRowTooLong();
[[noreturn]] void FailNotUtf8(std::string_view what);

}  // namespace muster

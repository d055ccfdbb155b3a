#pragma once

#include <string_view>
#include <vector>

#include "common/os/files.h"
#include "worker/trainer/data/readers/arrow_module.h"

namespace muster {

// A file's bytes, a chunk at a time. Compression is recognised by its first bytes, and undone.
class ByteSource {
 public:
  explicit ByteSource(const NamedPath& file);

  // Valid until the next call, and empty only at the end. Throws kInvalid for a damaged archive.
  std::string_view Next();

 private:
  std::string name_;
  File file_;
  ByteReader decompress_;  // Null for a plain file.
  std::vector<char> buffer_ = std::vector<char>(size_t{1} << 16);
};

}  // namespace muster

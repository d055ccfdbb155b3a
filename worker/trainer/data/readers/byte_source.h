#pragma once

#include <memory>
#include <string_view>

#include "common/os/files.h"

namespace muster {

// A file's bytes, a chunk at a time. gzip and zstd are recognised by their first bytes and undone.
class ByteSource {
 public:
  static std::unique_ptr<ByteSource> Open(const NamedPath& file);

  virtual ~ByteSource() = default;
  // Valid until the next call, and empty only at the end. Throws kInvalid for a damaged archive.
  virtual std::string_view Next() = 0;
};

}  // namespace muster

// Spares a large file a second hashing, which takes seconds, while the system says that it hasn't
// changed. That misses a disk's own decay, so it never replaces the check of a transfer or a load.
#pragma once

#include <string>

#include "common/os/contents.h"
#include "common/os/files.h"

namespace muster {

// Differs after any write to the file, and for any other file. Empty if there is none.
std::string StampOf(const fs::path& path);

// As Sha256OfFile. A large file's is kept in the user's cache folder, if that can be written.
std::string RememberedSha256(const fs::path& path);

}  // namespace muster

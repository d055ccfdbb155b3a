// What a whole file holds, for the hashes and parsers of `base`, which touch no file.
#pragma once

#include <string>

#include "common/base/json.h"
#include "common/base/sha256.h"
#include "common/os/files.h"

namespace muster {

// Refuses anything but an object.
Json ReadJsonObject(const NamedPath& file);

void HashFileInto(Sha256& hash, const fs::path& path);
std::string Sha256OfFile(const fs::path& path);

}  // namespace muster

// The files of a folder that is to travel.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

inline constexpr size_t kMaxFolderFiles = 10'000;
inline constexpr uint64_t kMaxWorkingFolderBytes = 10'000'000'000;

struct FolderListing {
  fs::path root;
  std::vector<std::string> names;  // Relative, and sorted. A folder's ends with a slash.
};

// Links are followed. Both throw kInvalid past the limits.
// `left_out` gets each relative name.
FolderListing ListFolder(const fs::path& root,
                         const std::function<bool(const fs::path&)>& left_out = nullptr);
// Leaves out hidden files, Python's caches and environments, a cluster's credentials, and what the
// patterns in .musterignore match.
FolderListing ListWorkingFolder(const fs::path& root);

}  // namespace muster

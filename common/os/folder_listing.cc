#include "common/os/folder_listing.h"

#include <fnmatch.h>

#include <algorithm>
#include <functional>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {
namespace {

constexpr const char* kWayOut = "name a smaller folder, or list what to leave out in .musterignore";

FolderListing ListAllBut(const fs::path& root, const std::function<bool(const fs::path&)>& left_out,
                         std::string_view way_out) {
  FolderListing listing{root};
  for (auto entry =
           fs::recursive_directory_iterator(root, fs::directory_options::follow_directory_symlink);
       entry != end(entry); ++entry) {
    const fs::path name = entry->path().lexically_relative(root);
    std::error_code dangling;
    if (left_out && left_out(name)) {
      entry.disable_recursion_pending();
    } else if (entry->is_directory(dangling)) {
      if (entry.depth() >= 32)
        FailInvalid("{} is over 32 folders deep, perhaps through a link; {}", Quoted(name.string()),
                    way_out);
      listing.names.push_back(name.string() + "/");
    } else if (entry->is_regular_file(dangling)) {
      listing.names.push_back(name);
    }
    if (listing.names.size() > kMaxFolderFiles)
      FailInvalid("{} has over {} files; {}", root.string(), kMaxFolderFiles, way_out);
  }
  std::ranges::sort(listing.names);
  return listing;
}

std::vector<std::string> IgnoredPatterns(const fs::path& file) {
  std::vector<std::string> patterns = {".*", "__pycache__"};
  std::string text = fs::exists(file) ? ReadFile(file, 1 << 16) : "";
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  for (std::string line : Split(text, "\n")) {
    if (line.ends_with('/')) line.pop_back();
    if (line.starts_with("./")) line.erase(0, 1);
    if (!line.starts_with('#')) patterns.push_back(line);
  }
  return patterns;
}

bool HoldsCredentials(const fs::path& path) {
  std::error_code error;
  return path.extension() == ".yaml" && fs::file_size(path, error) < 1 << 16 &&
         ReadFile(path).starts_with("# Whoever has this file can use the cluster.");
}

}  // namespace

FolderListing ListFolder(const fs::path& root,
                         const std::function<bool(const fs::path&)>& left_out) {
  return ListAllBut(root, left_out, "remove the older ones");
}

FolderListing ListWorkingFolder(const fs::path& root) {
  if (!fs::is_directory(root)) FailInvalid("{} is not a folder", root.string());
  const std::vector<std::string> patterns = IgnoredPatterns(root / ".musterignore");
  uint64_t bytes = 0;
  const auto left_out = [&](const fs::path& name) {
    const fs::path path = root / name;
    const auto matches = [&](const std::string& pattern) {
      const bool anchored = pattern.find('/') != pattern.npos;
      return fnmatch(pattern.c_str() + (pattern.starts_with('/') ? 1 : 0),
                     (anchored ? name : name.filename()).c_str(), FNM_PATHNAME) == 0;
    };
    std::error_code error;
    // The last two mark a Python environment and a coordinator's state folder.
    if (std::ranges::any_of(patterns, matches) || HoldsCredentials(path) ||
        fs::exists(path / "pyvenv.cfg", error) || fs::exists(path / "muster.db", error))
      return true;
    if (fs::is_regular_file(path, error)) bytes += fs::file_size(path);
    if (bytes > kMaxWorkingFolderBytes)
      FailInvalid("{} holds over {}; {}", root.string(), FormatBytes(kMaxWorkingFolderBytes),
                  kWayOut);
    return false;
  };
  return ListAllBut(root, left_out, kWayOut);
}

}  // namespace muster

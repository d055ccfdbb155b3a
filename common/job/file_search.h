// Globs and walks of folders, with a limit on their work.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

// Throws kInvalid if a glob, with no braces left in it, is too long or too deep to match cheaply.
void RequireShortGlob(const std::string& pattern);

// Throws kInvalid if one part of a job can't have so many files.
void RequireFewFiles(size_t count);

// The limits hold for all the calls on one object together, so a list of patterns can't multiply
// them. Past one, a call throws kInvalid.
class FileSearch {
 public:
  // As glob(3) with GLOB_BRACE, in no particular order.
  std::vector<fs::path> Glob(const std::string& pattern);
  // All that is under the folder, relative to it. Hidden folders aren't entered.
  std::vector<std::string> Walk(const fs::path& folder);

 private:
  std::vector<std::string> ExpandBraces(const std::string& pattern);
  void Match(const std::string& pattern, std::vector<fs::path>& paths);
  bool Exhausted() const;
  void RequireUnexhausted() const;

  int64_t alternatives_ = 0;
  int64_t expanded_bytes_ = 0;
  int64_t folders_ = 0;
  int64_t names_ = 0;
  // The paths that the latest Match has read, all of which glob(3) may be holding in memory.
  size_t listed_bytes_ = 0;
  size_t folder_bytes_ = 0;  // The length of the path of the folder that it is reading.
};

}  // namespace muster

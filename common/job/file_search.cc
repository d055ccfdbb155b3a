#include "common/job/file_search.h"

#include <dirent.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

constexpr size_t kMaxGlobBytes = 4096;
constexpr int64_t kMaxGlobDepth = 256;
constexpr size_t kMaxDataFiles = 1'000'000;
constexpr int64_t kMaxAlternatives = 100'000;
constexpr int64_t kMaxExpandedBytes = int64_t{64} << 20;
constexpr int64_t kMaxSearchedFolders = 200'000;
constexpr int64_t kMaxSearchedNames = 10'000'000;
constexpr size_t kMaxListedBytes = size_t{256} << 20;

// The places of the first opening brace, its own commas and its closing brace. Empty if there is no
// brace or it isn't closed, for then glob(3) takes every brace literally.
std::vector<size_t> FirstBraceGroup(const std::string& pattern) {
  std::vector<size_t> marks;
  int64_t depth = 0;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const char letter = pattern[i];
    if (letter == '\\') ++i;
    if (letter == '{') ++depth;
    if (depth == 1 && (letter == '{' || letter == ',' || letter == '}')) marks.push_back(i);
    if (letter != '}' || depth == 0) continue;
    if (--depth == 0) return marks;
  }
  return {};
}

}  // namespace

void RequireShortGlob(const std::string& pattern) {
  if (pattern.size() <= kMaxGlobBytes && std::ranges::count(pattern, '/') <= kMaxGlobDepth) return;
  FailInvalid("{} is past a glob's limit of {} bytes and {} folders; shorten it", Quoted(pattern),
              kMaxGlobBytes, kMaxGlobDepth);
}

void RequireFewFiles(size_t count) {
  if (count > kMaxDataFiles)
    FailInvalid("it names more than the limit of {} files; join them into fewer", kMaxDataFiles);
}

std::vector<fs::path> FileSearch::Glob(const std::string& pattern) {
  std::vector<fs::path> paths;
  for (const std::string& alternative : ExpandBraces(pattern)) Match(alternative, paths);
  return paths;
}

std::vector<std::string> FileSearch::Walk(const fs::path& folder) {
  std::vector<std::string> names;
  ++folders_;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != end(entry); ++entry) {
    if (entry->path().filename().string().starts_with('.')) entry.disable_recursion_pending();
    names.push_back(entry->path().lexically_relative(folder));
    ++names_;
    RequireUnexhausted();
  }
  return names;
}

// GLOB_BRACE would do this, but nothing can stop it once it has begun.
std::vector<std::string> FileSearch::ExpandBraces(const std::string& pattern) {
  std::vector<std::string> expanded;
  for (std::vector<std::string> pending = {pattern}; !pending.empty();) {
    const std::string text = std::move(pending.back());
    pending.pop_back();
    const std::vector<size_t> marks = FirstBraceGroup(text);
    if (marks.empty()) expanded.push_back(text);
    if (marks.empty() && text != pattern) ++alternatives_;
    for (size_t i = 1; i < marks.size() && expanded_bytes_ <= kMaxExpandedBytes; ++i) {
      pending.push_back(text.substr(0, marks.front()) +
                        text.substr(marks[i - 1] + 1, marks[i] - marks[i - 1] - 1) +
                        text.substr(marks.back() + 1));
      expanded_bytes_ += std::ssize(pending.back());
    }
    if (alternatives_ > kMaxAlternatives || expanded_bytes_ > kMaxExpandedBytes) {
      FailInvalid(
          "its braces stand for more than the limit of {} paths, or 64 MiB of them; write * or "
          "[ab] in their place",
          kMaxAlternatives);
    }
  }
  return expanded;
}

// Even a short pattern, such as */../*/../*, can read folders without end, so the reads are
// counted.
void FileSearch::Match(const std::string& pattern, std::vector<fs::path>& paths) {
  RequireShortGlob(pattern);
  static thread_local FileSearch* search = nullptr;  // glob(3) gives its callbacks no context.
  search = this;
  listed_bytes_ = 0;
  glob_t matches{};
  matches.gl_opendir = [](const char* folder) -> void* {
    ++search->folders_;
    search->folder_bytes_ = std::strlen(folder);
    return search->Exhausted() ? nullptr : opendir(folder);
  };
  matches.gl_readdir = [](void* folder) -> dirent* {
    ++search->names_;
    dirent* entry = search->Exhausted() ? nullptr : readdir(static_cast<DIR*>(folder));
    if (entry != nullptr)
      search->listed_bytes_ += search->folder_bytes_ + std::strlen(entry->d_name);
    return entry;
  };
  matches.gl_closedir = [](void* folder) { closedir(static_cast<DIR*>(folder)); };
  matches.gl_stat = [](const char* path, struct stat* about) {
    ++search->names_;
    return search->Exhausted() ? -1 : stat(path, about);
  };
  matches.gl_lstat = [](const char* path, struct stat* about) {
    ++search->names_;
    return search->Exhausted() ? -1 : lstat(path, about);
  };
  if (glob(pattern.c_str(), GLOB_ALTDIRFUNC | GLOB_NOSORT, nullptr, &matches) == 0 && !Exhausted())
    paths.insert(paths.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  globfree(&matches);
  RequireUnexhausted();
  RequireFewFiles(paths.size());
}

bool FileSearch::Exhausted() const {
  return folders_ > kMaxSearchedFolders || names_ > kMaxSearchedNames ||
         listed_bytes_ > kMaxListedBytes;
}

void FileSearch::RequireUnexhausted() const {
  if (!Exhausted()) return;
  FailInvalid(
      "finding its files takes more than the limit of {} folders, {} names or 256 MiB of paths; "
      "name them more narrowly",
      kMaxSearchedFolders, kMaxSearchedNames);
}

}  // namespace muster

#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace muster {

namespace fs = std::filesystem;

// A file, and the name that people know it by.
struct NamedPath {
  std::string name;
  fs::path path;
  bool aligned = false;  // These two are as in v1::File.
  int corpus = 0;
};

// Small files' bytes, by name.
using FileContents = std::map<std::string, std::string>;

std::optional<fs::path> FindNamed(std::span<const NamedPath> files, std::string_view name);

// Owns a file descriptor. Failures throw an Error that names the file.
class File {
 public:
  File() = default;
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  File(const fs::path& path, int flags, mode_t mode = 0644);
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept;
  ~File();

  int descriptor() const { return descriptor_; }
  uint64_t Size() const;
  // Returns what one read gives, which is empty at the end of the file.
  std::string_view Read(std::span<char> buffer) const;
  void Write(std::string_view bytes) const;
  void Seek(uint64_t offset) const;
  void Truncate(uint64_t size) const;
  void Sync() const;
  // Takes an exclusive lock that lasts until the file is closed or the process dies.
  bool TryLock() const;

 private:
  int descriptor_ = -1;
  std::string name_;
};

// Appears whole under its final name, even after a power cut, or not at all.
class AtomicFile {
 public:
  explicit AtomicFile(const fs::path& folder, mode_t mode = 0644);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void Write(std::string_view bytes) const { file_.Write(bytes); }
  void Commit(const fs::path& path);

 private:
  fs::path temporary_;
  File file_;
};

// A new private folder, removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// A whole file, mapped copy-on-write.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {data_, size_}; }
  // Has the system start reading this range in the background.
  void Prefetch(size_t offset, size_t size) const;
  // Unmaps the pages until they are next touched, and undoes any writes.
  void ReleasePages() const;

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

// Refuses a file larger than `limit` without reading the rest.
std::string ReadFile(const fs::path& path, uint64_t limit = uint64_t{256} << 20);
void WriteFileAtomically(const fs::path& path, std::string_view bytes, mode_t mode = 0644);
// Renames, then syncs the folder so that the new name survives a power cut.
void RenameDurably(const fs::path& from, const fs::path& to);
// Absolute, so that a bare file name has a folder too.
fs::path FolderOf(const fs::path& path);
void MakeFolder(const fs::path& path);
// Refuses a large write that would leave the disk too full for the database and logs to go on.
void RequireRoom(const fs::path& folder, uint64_t bytes);
// Makes a private folder and locks it for the life of the result. Refuses if `owner` has it.
File LockFolder(const fs::path& folder, std::string_view owner);
// True for a name that stays inside the folder that it is joined to.
bool IsPlainFileName(std::string_view name);

// The same for a relative path, of any depth.
bool StaysInside(std::string_view path);

// An environment variable; an empty one counts as unset.
std::optional<std::string> GetEnv(const char* name);
// $variable if set, else $HOME/fallback.
fs::path UserFolder(const char* variable, const fs::path& fallback);

}  // namespace muster

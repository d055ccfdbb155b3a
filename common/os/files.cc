#include "common/os/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/units.h"

namespace muster {

fs::path FolderOf(const fs::path& path) { return fs::absolute(path).parent_path(); }

std::optional<fs::path> FindNamed(std::span<const NamedPath> files, std::string_view name) {
  const auto found = std::ranges::find(files, name, &NamedPath::name);
  return found == files.end() ? std::nullopt : std::optional(found->path);
}

File::File(const fs::path& path, int flags, mode_t mode) : name_(path.string()) {
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC, mode);
  if (descriptor_ < 0) FailSystem("open", name_);
}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint64_t File::Size() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) FailSystem("examine", name_);
  return status.st_size;
}

std::string_view File::Read(std::span<char> buffer) const {
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor_, buffer.data(), buffer.size()));
  if (count < 0) FailSystem("read", name_);
  return {buffer.data(), static_cast<size_t>(count)};
}

void File::Write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) FailSystem("write", name_);
    bytes.remove_prefix(count);
  }
}

void File::Seek(uint64_t offset) const {
  if (lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) FailSystem("seek in", name_);
}

void File::Truncate(uint64_t size) const {
  if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) FailSystem("truncate", name_);
}

void File::Sync() const {
  if (fsync(descriptor_) != 0) FailSystem("sync", name_);
}

bool File::TryLock() const {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) FailSystem("lock", name_);
  return false;
}

AtomicFile::AtomicFile(const fs::path& folder, mode_t mode)
    : temporary_(folder / (".writing-" + RandomHex(8))),
      file_(temporary_, O_WRONLY | O_CREAT | O_EXCL, mode) {}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::Commit(const fs::path& path) {
  file_.Sync();
  RenameDurably(temporary_, path);
  temporary_.clear();
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "muster-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) FailSystem("make", name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

MappedFile::MappedFile(const fs::path& path) {
  const File file(path, O_RDONLY);
  size_ = file.Size();
  if (size_ == 0) return;
  void* data = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                    file.descriptor(), 0);
  if (data == MAP_FAILED) FailSystem("map", path.string());
  data_ = static_cast<char*>(data);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::Prefetch(size_t offset, size_t size) const {
  const size_t into_page = offset % getpagesize();
  madvise(data_ + offset - into_page, size + into_page, MADV_WILLNEED);
}

void MappedFile::ReleasePages() const { madvise(data_, size_, MADV_DONTNEED); }

std::string ReadFile(const fs::path& path, uint64_t limit) {
  const File file(path, O_RDONLY);
  std::string contents;
  std::vector<char> buffer(size_t{1} << 16);
  for (auto chunk = file.Read(buffer); !chunk.empty(); chunk = file.Read(buffer)) {
    contents += chunk;
    if (contents.size() > limit) {
      FailInvalid("{} is larger than the limit of {} bytes; is it the right file?", path.string(),
                  limit);
    }
  }
  return contents;
}

void WriteFileAtomically(const fs::path& path, std::string_view bytes, mode_t mode) {
  AtomicFile file(FolderOf(path), mode);
  file.Write(bytes);
  file.Commit(path);
}

void RenameDurably(const fs::path& from, const fs::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0) FailSystem("create", to.string());
  File(FolderOf(to), O_RDONLY | O_DIRECTORY).Sync();
}

void MakeFolder(const fs::path& path) {
  std::error_code error;
  if (fs::create_directories(path, error)) File(path / "..", O_RDONLY | O_DIRECTORY).Sync();
  if (error)
    Fail(ErrorKind::kSystem, "can't make the folder {}: {}", path.string(), error.message());
}

void RequireRoom(const fs::path& folder, uint64_t bytes) {
  constexpr uint64_t kReserve = 32'000'000;
  std::error_code error;
  const uint64_t free = fs::space(folder, error).available;
  if (error || (free > kReserve && bytes <= free - kReserve)) return;
  Fail(ErrorKind::kSystem, "the disk of {} is full ({} to write, {} free); make room there",
       folder.string(), FormatBytes(bytes), FormatBytes(free));
}

File LockFolder(const fs::path& folder, std::string_view owner) {
  if (!fs::exists(folder)) {
    MakeFolder(folder);
    fs::permissions(folder, fs::perms::owner_all);
  }
  File lock(folder / "lock", O_RDWR | O_CREAT, 0600);
  if (!lock.TryLock()) {
    Fail(ErrorKind::kRefused, "another {} is using {}; stop it, or choose another folder", owner,
         folder.string());
  }
  return lock;
}

bool StaysInside(std::string_view path) {
  const fs::path parts(path);
  return !path.empty() && path.find('\0') == path.npos && parts.is_relative() &&
         std::count(parts.begin(), parts.end(), "..") == 0;
}

bool IsPlainFileName(std::string_view name) {
  return !name.empty() && name.size() <= 255 && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

std::optional<std::string> GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

fs::path UserFolder(const char* variable, const fs::path& fallback) {
  if (const auto value = GetEnv(variable)) return *value;
  if (const auto home = GetEnv("HOME")) return *home / fallback;
  FailInvalid("neither {} nor HOME is set; set one of them", variable);
}

}  // namespace muster

#include "common/blobs/blob_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <utility>

#include "common/base/error.h"
#include "common/os/contents.h"
#include "common/os/file_stamp.h"

namespace muster {
namespace {

constexpr uint64_t kLargeBlob = 1 << 24;
constexpr const char* kSetAside = ".damaged";

void RemoveSetAside(const fs::path& blob) {
  std::error_code ignored;
  fs::remove(blob.string() + kSetAside, ignored);
}

// Calls `visit` for each file that is still there when its turn comes.
template <typename Visit>
void ForEachFile(const fs::path& folder, const Visit& visit) {
  std::error_code error;
  for (const auto& file : fs::directory_iterator(folder, error)) {
    const auto written = file.last_write_time(error);
    const uint64_t size = error ? 0 : file.file_size(error);
    if (error) continue;
    const auto age = fs::file_time_type::clock::now() - written;
    visit(BlobStore::Entry{file.path().filename(), size, written,
                           std::chrono::duration_cast<std::chrono::seconds>(age)});
  }
}

// Shared while a file gets its name, and exclusive while a damaged one loses it, across processes.
// A file system without locks goes without.
class NamesLock {
 public:
  NamesLock(const fs::path& folder, int how) : folder_(folder, O_RDONLY | O_DIRECTORY) {
    TEMP_FAILURE_RETRY(flock(folder_.descriptor(), how));
  }
  NamesLock(const NamesLock&) = delete;
  NamesLock& operator=(const NamesLock&) = delete;
  // Closing alone would leave the lock with a child that was forked meanwhile.
  ~NamesLock() { flock(folder_.descriptor(), LOCK_UN); }

 private:
  File folder_;
};

bool StillNames(const fs::path& path, const File& file) {
  struct stat named{};
  struct stat opened{};
  return stat(path.c_str(), &named) == 0 && fstat(file.descriptor(), &opened) == 0 &&
         named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

}  // namespace

struct BlobStore::Stamps {
  std::mutex mutex;
  std::map<std::string, std::string> of_sound_blobs;
};

v1::Blob DescribeFile(const fs::path& path) {
  v1::Blob blob;
  blob.set_sha256(RememberedSha256(path));
  blob.set_size(fs::file_size(path));
  return blob;
}

BlobStore::BlobStore(const fs::path& folder)
    : folder_(fs::absolute(folder)), stamps_(std::make_shared<Stamps>()) {
  MakeFolder(folder_);
}

fs::path BlobStore::PathOf(std::string_view sha256) const {
  if (!IsHex(sha256, 64)) FailInvalid("a blob's name must be 64 hexadecimal digits");
  return folder_ / sha256;
}

bool BlobStore::Has(const v1::Blob& blob) const {
  std::error_code error;
  return fs::file_size(PathOf(blob), error) == blob.size() && !error;
}

BlobStore::Condition BlobStore::Read(const v1::Blob& blob, size_t chunk_bytes,
                                     const std::function<void(std::string_view)>& take) const {
  const fs::path path = PathOf(blob);
  // Asking first whether it exists would leave a moment for another reader to remove it.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 && (errno == ENOENT || errno == ENOTDIR)) return Condition::kMissing;
  if (descriptor < 0) FailSystem("open", path.native());
  const File file(descriptor, path.string());
  std::vector<char> buffer(chunk_bytes);
  Sha256 hash;
  for (auto bytes = file.Read(buffer); !bytes.empty(); bytes = file.Read(buffer)) {
    hash.Update(bytes);
    take(bytes);
  }
  if (hash.Finish() == blob.sha256()) return Condition::kSound;
  const NamesLock lock(folder_, LOCK_EX);
  std::error_code ignored;  // On a disk that can't be written, it keeps its name.
  if (StillNames(path, file)) fs::rename(path, SetAsidePath(blob.sha256()), ignored);
  return Condition::kDamaged;
}

fs::path BlobStore::SetAsidePath(std::string_view sha256) const {
  return PathOf(sha256).string() + kSetAside;
}

bool BlobStore::TakeBack(const v1::Blob& blob) const {
  const fs::path path = SetAsidePath(blob.sha256());
  if (!fs::exists(path) || Sha256OfFile(path) != blob.sha256()) return false;
  const NamesLock lock(folder_, LOCK_SH);
  RenameDurably(path, PathOf(blob));
  return true;
}

bool BlobStore::Verify(const v1::Blob& blob) const {
  return Read(blob, size_t{1} << 18, [](std::string_view) {}) == Condition::kSound;
}

bool BlobStore::VerifyDuring(std::span<const v1::Blob> blobs,
                             const std::function<void()>& start_reader) const {
  // Another thread may find the damage first and replace the file, so each is told by its inode.
  const auto inode_of = [&](const v1::Blob& blob) {
    struct statx file{};
    statx(AT_FDCWD, PathOf(blob).c_str(), 0, STATX_INO | STATX_BTIME, &file);
    return std::tuple(file.stx_ino, file.stx_btime.tv_sec, file.stx_btime.tv_nsec);
  };
  std::map<std::string, decltype(inode_of({}))> before;
  for (const v1::Blob& blob : blobs) before[blob.sha256()] = inode_of(blob);
  start_reader();
  return std::ranges::all_of(blobs, [&](const v1::Blob& blob) {
    return Verify(blob) && inode_of(blob) == before[blob.sha256()];
  });
}

void BlobStore::Touch(const v1::Blob& blob) const {
  std::error_code ignored;
  fs::last_write_time(PathOf(blob), fs::file_time_type::clock::now(), ignored);
}

bool BlobStore::Reuse(const v1::Blob& blob) const {
  std::unique_lock lock(stamps_->mutex);
  const auto known = stamps_->of_sound_blobs.extract(blob.sha256());
  lock.unlock();
  if (!Has(blob) || !((known && known.mapped() == StampOf(PathOf(blob))) || Verify(blob)))
    return false;
  Touch(blob);
  NoteSound(blob);
  return true;
}

void BlobStore::NoteSound(const v1::Blob& blob) const {
  if (blob.size() < kLargeBlob) return;
  const std::scoped_lock lock(stamps_->mutex);
  if (stamps_->of_sound_blobs.size() >= 10'000) stamps_->of_sound_blobs.clear();
  stamps_->of_sound_blobs[blob.sha256()] = StampOf(PathOf(blob));
}

v1::Blob BlobStore::Add(std::string_view bytes) const {
  BlobWriter writer(*this);
  writer.Write(bytes);
  return writer.Commit();
}

v1::Blob BlobStore::Import(const fs::path& path) const {
  v1::Blob blob = DescribeFile(path);
  return Reuse(blob) ? blob : Add(MappedFile(path).bytes());
}

void BlobStore::MoveOut(std::span<const v1::File> files, const fs::path& folder) const {
  MakeFolder(folder);
  std::map<std::string, fs::path> placed;  // Two files may have the same bytes.
  for (const v1::File& file : files) {
    const fs::path path = folder / file.name();
    if (const auto [earlier, first] = placed.emplace(file.blob().sha256(), path); first) {
      RenameDurably(PathOf(file.blob()), path);
    } else {
      WriteFileAtomically(path, MappedFile(earlier->second).bytes());
    }
  }
}

void BlobStore::Remove(std::string_view sha256) const {
  std::error_code ignored;
  fs::remove(PathOf(sha256), ignored);
  RemoveSetAside(PathOf(sha256));
}

File BlobStore::Detach(const Entry& blob) const {
  File file(blob.size < kLargeBlob ? -1 : open(PathOf(blob.sha256).c_str(), O_RDONLY | O_CLOEXEC),
            blob.sha256);
  Remove(blob.sha256);
  return file;
}

std::vector<BlobStore::Entry> BlobStore::List() const {
  std::vector<Entry> entries;
  ForEachFile(folder_, [&](Entry entry) {
    if (entry.sha256.ends_with(kSetAside)) entry.sha256 = fs::path(entry.sha256).stem();
    if (IsHex(entry.sha256, 64)) entries.push_back(entry);
  });
  return entries;
}

void BlobStore::RemoveLeftovers(std::chrono::seconds age) const {
  ForEachFile(folder_, [&](const Entry& entry) {
    std::error_code ignored;
    if (entry.sha256.starts_with('.') && entry.age >= age)
      fs::remove(folder_ / entry.sha256, ignored);
  });
}

void BlobWriter::Write(std::string_view bytes) {
  file_.Write(bytes);
  hash_.Update(bytes);
  size_ += bytes.size();
}

v1::Blob BlobWriter::Commit() {
  v1::Blob blob;
  blob.set_sha256(hash_.Finish());
  blob.set_size(size_);
  const NamesLock lock(store_.folder(), LOCK_SH);
  file_.Commit(store_.PathOf(blob));
  RemoveSetAside(store_.PathOf(blob));
  store_.NoteSound(blob);
  return blob;
}

BlobReceiver::BlobReceiver(v1::Blob blob, fs::path partial)
    : blob_(std::move(blob)),
      partial_(std::move(partial)),
      file_(partial_, O_WRONLY | O_CREAT | O_APPEND) {
  // The file that was opened may have been committed by its last holder before the lock came.
  if (!file_.TryLock() || !StillNames(partial_, file_)) {
    Fail(ErrorKind::kUnreachable, "another transfer of blob {:.12} is under way", blob_.sha256());
  }
  if (file_.Size() > blob_.size()) file_.Truncate(0);
  received_ = file_.Size();
  RequireRoom(FolderOf(partial_), blob_.size() - received_);
  HashFileInto(hash_, partial_);
}

fs::path BlobReceiver::PartialPath(const BlobStore& store, const v1::Blob& blob) {
  return store.folder() / (".partial-" + store.PathOf(blob).filename().string());
}

void BlobReceiver::Write(std::string_view bytes) {
  if (bytes.size() > blob_.size() - received_) Discard();
  try {
    file_.Write(bytes);
  } catch (const Error&) {
    fs::remove(partial_);  // Don't keep a full disk full.
    throw;
  }
  hash_.Update(bytes);
  received_ += bytes.size();
}

void BlobReceiver::Commit(const fs::path& destination) {
  if (received_ < blob_.size()) {
    Fail(ErrorKind::kUnreachable, "the transfer of blob {:.12} ended early", blob_.sha256());
  }
  if (hash_.Finish() != blob_.sha256()) Discard();
  file_.Sync();
  const NamesLock lock(FolderOf(destination), LOCK_SH);
  RenameDurably(partial_, destination);
  RemoveSetAside(destination);
}

void BlobReceiver::Discard() {
  fs::remove(partial_);
  Fail(ErrorKind::kDamaged, "the bytes received for blob {:.12} don't match its hash",
       blob_.sha256());
}

void CopyBlob(const fs::path& from, const v1::Blob& blob, const BlobStore& to,
              const std::stop_token& stop) {
  const File file(from, O_RDONLY);
  if (file.Size() != blob.size()) Fail(ErrorKind::kDamaged, "{} has the wrong size", from.string());
  BlobReceiver receiver(blob, BlobReceiver::PartialPath(to, blob));
  file.Seek(receiver.received());
  std::vector<char> buffer(1 << 20);
  for (auto bytes = file.Read(buffer); !bytes.empty(); bytes = file.Read(buffer)) {
    if (stop.stop_requested()) Fail(ErrorKind::kUnreachable, "the copy was stopped");
    receiver.Write(bytes);
  }
  receiver.Commit(to.PathOf(blob));
}

}  // namespace muster

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/sha256.h"
#include "common/os/files.h"
#include "proto/job.pb.h"

namespace muster {

v1::Blob DescribeFile(const fs::path& path);

// A folder of files named by their SHA-256. A file under its final name was whole and synced when
// it got that name. Any number of threads and processes may share the folder.
class BlobStore {
 public:
  struct Entry {
    std::string sha256;
    uint64_t size = 0;
    fs::file_time_type written;  // Or touched.
    std::chrono::seconds age{};  // Since then.
  };

  enum class Condition : uint8_t { kSound, kMissing, kDamaged };

  explicit BlobStore(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  // Refuses anything but a hash, so that no name escapes the folder.
  fs::path PathOf(std::string_view sha256) const;
  fs::path PathOf(const v1::Blob& blob) const { return PathOf(blob.sha256()); }
  // Checks only the size.
  bool Has(const v1::Blob& blob) const;
  // Passes the bytes to `take` while checking their hash. Sets a damaged copy aside, but never
  // one that has taken its place in the meantime.
  Condition Read(const v1::Blob& blob, size_t chunk_bytes,
                 const std::function<void(std::string_view)>& take) const;
  // Reads it only to learn whether it is sound.
  bool Verify(const v1::Blob& blob) const;
  // Where a copy that failed its hash stays, until a sound one arrives or the blob is removed.
  fs::path SetAsidePath(std::string_view sha256) const;
  // Gives that copy its name back if it passes now, as it would after a fault of the memory.
  bool TakeBack(const v1::Blob& blob) const;
  // Calls `start_reader`, then verifies them all. False if that reader may have met a damaged copy.
  bool VerifyDuring(std::span<const v1::Blob> blobs,
                    const std::function<void()>& start_reader) const;
  // Marks the blob as recently used.
  void Touch(const v1::Blob& blob) const;
  // For one who would otherwise add the blob: verifies and touches it. A large one isn't hashed if
  // nothing has written to it since it was last known to be sound.
  bool Reuse(const v1::Blob& blob) const;
  void NoteSound(const v1::Blob& blob) const;
  v1::Blob Add(std::string_view bytes) const;
  v1::Blob Import(const fs::path& path) const;
  // Gives each blob its file's name in `folder`, on the same file system. They leave the store.
  void MoveOut(std::span<const v1::File> files, const fs::path& folder) const;
  void Remove(std::string_view sha256) const;
  // Removes the name at once. Freeing a large file is slow, and waits until the result is closed,
  // which a caller can leave until it has let go of its lock.
  File Detach(const Entry& blob) const;
  // With those that are set aside.
  std::vector<Entry> List() const;
  // Removes what interrupted writes and transfers left, if untouched for `age`.
  void RemoveLeftovers(std::chrono::seconds age) const;

 private:
  struct Stamps;

  fs::path folder_;
  std::shared_ptr<Stamps> stamps_;
};

// Writes a blob whose hash is not yet known.
class BlobWriter {
 public:
  explicit BlobWriter(const BlobStore& store) : store_(store), file_(store.folder()) {}
  void Write(std::string_view bytes);
  v1::Blob Commit();

 private:
  const BlobStore& store_;
  AtomicFile file_;
  Sha256 hash_;
  uint64_t size_ = 0;
};

// Receives a known blob into `partial`, going on from whatever an earlier try left there.
class BlobReceiver {
 public:
  // Throws kUnreachable, which callers retry, while another transfer has the same file.
  BlobReceiver(v1::Blob blob, fs::path partial);
  static fs::path PartialPath(const BlobStore& store, const v1::Blob& blob);

  uint64_t received() const { return received_; }
  void Write(std::string_view bytes);
  // Throws kDamaged, and discards the bytes, unless they match the hash.
  void Commit(const fs::path& destination);

 private:
  [[noreturn]] void Discard();

  v1::Blob blob_;
  fs::path partial_;
  File file_;
  Sha256 hash_;
  uint64_t received_ = 0;
};

// Copies a file into the store, with a receiver's checks. Throws kUnreachable if stopped.
void CopyBlob(const fs::path& from, const v1::Blob& blob, const BlobStore& to,
              const std::stop_token& stop);

}  // namespace muster

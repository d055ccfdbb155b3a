#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/blobs/blob_store.h"

namespace muster {

// The folder of one backup, on a disk or in S3: a record, and the blobs that it names. A passing
// error throws kSystem. For one thread at a time.
class BackupPlace {
 public:
  // A path, or s3://BUCKET/FOLDER. Nothing is made yet.
  static std::unique_ptr<BackupPlace> At(const std::string& address);

  virtual ~BackupPlace() = default;

  // The addresses of the folders in it. Throws kInvalid for a path that is no folder.
  virtual std::vector<std::string> Subfolders() = 0;
  virtual std::optional<std::string> ReadRecord() = 0;
  // Changes whenever one of its files is written or removed.
  virtual std::string Stamp() = 0;
  // Both throw kDamaged unless the bytes match the hash.
  virtual void CopyOut(const v1::Blob& blob, const BlobStore& to, const std::stop_token& stop) = 0;
  // Gives `use` a file with the blob's bytes, which may be gone afterwards.
  virtual void WithFile(const v1::Blob& blob, const std::function<void(const fs::path&)>& use) = 0;

  // Call it before any of those below. Throws kRefused if it can tell that another is writing here.
  virtual void BeginWriting() = 0;
  // Checks only the size.
  virtual bool Has(const v1::Blob& blob) = 0;
  virtual bool IsSound(const v1::Blob& blob) = 0;
  // Throws kDamaged, and adds nothing, unless the file matches the blob's hash.
  virtual void CopyIn(const fs::path& from, const v1::Blob& blob, const std::stop_token& stop) = 0;
  // For a blob that is in no file yet. `put` adds it to the store that it gets.
  virtual void Receive(const v1::Blob& blob, const std::function<void(const BlobStore&)>& put) = 0;
  // Replaces the record in one step, and then removes all blobs but those `needed`.
  virtual void Commit(const std::string& record, const std::set<std::string>& needed) = 0;
};

}  // namespace muster

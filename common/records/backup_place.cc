#include "common/records/backup_place.h"

#include <fcntl.h>

#include <map>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/address.h"
#include "common/os/contents.h"
#include "common/os/file_stamp.h"
#include "common/s3/bucket.h"

namespace muster {
namespace {

constexpr const char* kRecordFile = "backup.json";

[[noreturn]] void FailDamagedCopy(const std::string& where) {
  Fail(ErrorKind::kDamaged, "{} is missing or damaged; use another copy of the backup", where);
}

class FolderPlace final : public BackupPlace {
 public:
  explicit FolderPlace(fs::path folder) : folder_(std::move(folder)) {}

  std::vector<std::string> Subfolders() override {
    if (!fs::is_directory(folder_))
      FailInvalid("{} is not a folder; name a mirror or a backup", folder_.string());
    std::vector<std::string> folders;
    for (const auto& entry : fs::directory_iterator(folder_)) folders.push_back(entry.path());
    return folders;
  }

  std::optional<std::string> ReadRecord() override {
    // A reader passes over a folder that it may not open, such as lost+found. A writer must know.
    std::error_code error;
    const bool exists =
        lock_ ? fs::exists(folder_ / kRecordFile) : fs::exists(folder_ / kRecordFile, error);
    return exists ? std::optional(ReadFile(folder_ / kRecordFile)) : std::nullopt;
  }

  std::string Stamp() override {
    std::error_code absent;
    std::set<fs::path> files(fs::directory_iterator(folder_ / "blobs", absent), {});
    files.insert(folder_ / kRecordFile);
    Sha256 hash;
    for (const fs::path& file : files) hash.Update(file.filename().string() + StampOf(file));
    return hash.Finish();
  }

  bool Has(const v1::Blob& blob) override { return Store().Has(blob); }
  bool IsSound(const v1::Blob& blob) override {
    return Store().Verify(blob) || Store().TakeBack(blob);
  }

  void CopyOut(const v1::Blob& blob, const BlobStore& to, const std::stop_token& stop) override {
    CopyBlob(folder_ / "blobs" / blob.sha256(), blob, to, stop);
  }

  // It changes nothing, as the disk may be read-only.
  void WithFile(const v1::Blob& blob, const std::function<void(const fs::path&)>& use) override {
    const fs::path path = folder_ / "blobs" / blob.sha256();
    if (!IsHex(blob.sha256(), 64) || !fs::is_regular_file(path) ||
        Sha256OfFile(path) != blob.sha256())
      FailDamagedCopy(path);
    use(path);
  }

  void BeginWriting() override {
    Store();
    if (!lock_.emplace(folder_ / "lock", O_RDWR | O_CREAT).TryLock())
      Fail(ErrorKind::kRefused, "another backup is being written to {}; try again",
           folder_.string());
  }

  void CopyIn(const fs::path& from, const v1::Blob& blob, const std::stop_token& stop) override {
    CopyBlob(from, blob, Store(), stop);
  }

  void Receive(const v1::Blob& /*blob*/,
               const std::function<void(const BlobStore&)>& put) override {
    put(Store());
  }

  void Commit(const std::string& record, const std::set<std::string>& needed) override {
    WriteFileAtomically(folder_ / kRecordFile, record);
    for (const BlobStore::Entry& blob : Store().List()) {
      if (!needed.contains(blob.sha256)) Store().Remove(blob.sha256);
    }
    Store().RemoveLeftovers({});
  }

 private:
  // It makes the folder.
  const BlobStore& Store() { return store_ ? *store_ : store_.emplace(folder_ / "blobs"); }

  const fs::path folder_;
  std::optional<BlobStore> store_;
  std::optional<File> lock_;
};

class S3Place final : public BackupPlace {
 public:
  explicit S3Place(S3Address address)
      : address_(std::move(address)), bucket_(Bucket::Open(address_.bucket)) {}

  std::vector<std::string> Subfolders() override {
    std::vector<std::string> folders;
    for (const Bucket::Entry& entry : bucket_->List(address_.folder)) {
      if (entry.is_folder) folders.push_back(AddressOf(KeyOf(entry.name)));
    }
    return folders;
  }

  std::optional<std::string> ReadRecord() override {
    std::string text;
    const bool found = bucket_->Read(KeyOf(kRecordFile), [&](std::string_view piece) {
      text += piece;
      if (text.size() > 256 << 20) FailInvalid("{} is over 256 MB", AddressOf(KeyOf(kRecordFile)));
    });
    return found ? std::optional(text) : std::nullopt;
  }

  std::string Stamp() override {
    std::set<std::string> lines;
    for (const std::string& folder : {address_.folder, KeyOf("blobs")}) {
      for (const Bucket::Entry& entry : bucket_->List(folder)) {
        if (!entry.is_folder)
          lines.insert(std::format("{} {} {}", entry.name, entry.size, entry.time));
      }
    }
    Sha256 hash;
    for (const std::string& line : lines) hash.Update(line);
    return hash.Finish();
  }

  bool Has(const v1::Blob& blob) override {
    const auto found = sizes_.find(blob.sha256());
    return found != sizes_.end() && found->second == blob.size();
  }

  bool IsSound(const v1::Blob& blob) override {
    Sha256 hash;
    return Has(blob) &&
           bucket_->Read(KeyOf(blob), [&](std::string_view piece) { hash.Update(piece); }) &&
           hash.Finish() == blob.sha256();
  }

  void CopyOut(const v1::Blob& blob, const BlobStore& to, const std::stop_token& stop) override {
    if (!IsHex(blob.sha256(), 64)) FailDamagedCopy(AddressOf(KeyOf(blob)));
    BlobReceiver receiver(blob, BlobReceiver::PartialPath(to, blob));
    uint64_t had = receiver.received();
    const bool found = bucket_->Read(KeyOf(blob), [&](std::string_view piece) {
      RequireGoing(stop);
      const uint64_t skipped = std::min<uint64_t>(had, piece.size());
      had -= skipped;
      receiver.Write(piece.substr(skipped));
    });
    if (!found || receiver.received() != blob.size()) FailDamagedCopy(AddressOf(KeyOf(blob)));
    try {
      receiver.Commit(to.PathOf(blob));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
      FailDamagedCopy(AddressOf(KeyOf(blob)));
    }
  }

  void WithFile(const v1::Blob& blob, const std::function<void(const fs::path&)>& use) override {
    const TemporaryFolder scratch;
    const BlobStore store(scratch.path());
    CopyOut(blob, store, {});
    use(store.PathOf(blob));
  }

  void BeginWriting() override {
    for (const Bucket::Entry& entry : bucket_->List(KeyOf("blobs")))
      sizes_[entry.name] = entry.size;
  }

  void CopyIn(const fs::path& from, const v1::Blob& blob, const std::stop_token& stop) override {
    const File file(from, O_RDONLY);
    std::vector<char> buffer(1 << 20);
    Sha256 hash;
    uint64_t sent = 0;
    if (file.Size() != blob.size())
      Fail(ErrorKind::kDamaged, "{} has the wrong size", from.string());
    bucket_->Write(KeyOf(blob), [&] {
      RequireGoing(stop);
      const std::string_view piece = file.Read(buffer);
      if (piece.empty()) return piece;
      hash.Update(piece);
      sent += piece.size();
      // Before the last piece goes, so that no object of the full size can be wrong.
      if (sent == blob.size() && hash.Finish() != blob.sha256())
        Fail(ErrorKind::kDamaged, "{} doesn't match its hash", from.string());
      return piece;
    });
  }

  void Receive(const v1::Blob& blob, const std::function<void(const BlobStore&)>& put) override {
    const TemporaryFolder scratch;
    const BlobStore store(scratch.path());
    put(store);
    CopyIn(store.PathOf(blob), blob, {});
  }

  void Commit(const std::string& record, const std::set<std::string>& needed) override {
    std::string_view rest = record;
    bucket_->Write(KeyOf(kRecordFile), [&] { return std::exchange(rest, {}); });
    for (const auto& [name, size] : sizes_) {
      if (IsHex(name, 64) && !needed.contains(name)) bucket_->Remove(KeyOf("blobs/" + name));
    }
  }

 private:
  static void RequireGoing(const std::stop_token& stop) {
    if (stop.stop_requested()) Fail(ErrorKind::kUnreachable, "the copy was stopped");
  }

  std::string KeyOf(const std::string& name) const {
    return address_.folder.empty() ? name : address_.folder + "/" + name;
  }
  std::string KeyOf(const v1::Blob& blob) const { return KeyOf("blobs/" + blob.sha256()); }
  std::string AddressOf(const std::string& key) const {
    return std::format("s3://{}/{}", address_.bucket, key);
  }

  const S3Address address_;
  const std::shared_ptr<Bucket> bucket_;
  std::map<std::string, uint64_t> sizes_;  // Of the blobs that were there when writing began.
};

}  // namespace

std::unique_ptr<BackupPlace> BackupPlace::At(const std::string& address) {
  if (const auto s3 = ParseS3Address(address)) return std::make_unique<S3Place>(*s3);
  return std::make_unique<FolderPlace>(address);
}

}  // namespace muster

#include "worker/launcher/checkpoint_folder.h"

#include <fcntl.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/os/archive.h"
#include "common/os/contents.h"
#include "common/os/file_stamp.h"

namespace muster {
namespace {

// Linux grants a read lease only on a file that no one has open for writing.
bool IsOpenForWriting(const fs::path& path) {
  const File file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), path);
  return file.descriptor() >= 0 && fcntl(file.descriptor(), F_SETLEASE, F_RDLCK) != 0 &&
         errno == EAGAIN;
}

}  // namespace

CheckpointFolder::CheckpointFolder(fs::path folder, fs::path scratch, const BlobStore& store)
    : folder_(std::move(folder)), scratch_(std::move(scratch)), store_(store) {
  Look();
  saved_stamp_ = stamp_;
  last_in_step_ = Clock::now();
}

bool CheckpointFolder::Look() {
  if (!Unsaved()) last_in_step_ = Clock::now();
  try {
    listing_ = fs::exists(folder_) ? ListFolder(folder_) : FolderListing{folder_};
  } catch (const fs::filesystem_error&) {
    changed_at_ = Clock::now();  // The program is removing an old save.
    return true;
  }
  std::string stamp;
  for (const std::string& name : listing_.names) {
    if (!name.ends_with('/')) stamp += name + '\0' + StampOf(folder_ / name) + '\0';
  }
  if (std::exchange(stamp_, stamp) == stamp) return false;
  changed_at_ = Clock::now();
  return true;
}

bool CheckpointFolder::Steady() const {
  return Clock::now() - changed_at_ >= std::chrono::milliseconds(250) &&
         std::ranges::none_of(listing_.names, [&](const std::string& name) {
           return !name.ends_with('/') && IsOpenForWriting(folder_ / name);
         });
}

bool CheckpointFolder::Restless() const {
  return Unsaved() && Clock::now() - last_in_step_ > std::chrono::minutes(5);
}

bool CheckpointFolder::SaveIfSteady() {
  // An empty folder is a program that has removed its last save before writing the next.
  if (stamp_.empty() || !Steady()) return false;
  v1::Blob blob;
  try {
    blob = PackAsListed();
  } catch (const std::runtime_error& error) {
    if (Look()) return false;
    throw Error(ErrorKind::kSystem, error.what());
  }
  if (Look()) return false;
  saved_ = blob;
  saved_stamp_ = stamp_;
  last_in_step_ = Clock::now();
  return true;
}

const v1::Blob& CheckpointFolder::Save() {
  Look();
  if (Unsaved() || !HasSaved() || !store_.Has(saved_)) saved_ = PackAsListed();
  saved_stamp_ = stamp_;
  return saved_;
}

v1::Blob CheckpointFolder::PackAsListed() const {
  uint64_t bytes = 0;
  for (const std::string& name : listing_.names)
    bytes += name.ends_with('/') ? 0 : fs::file_size(folder_ / name);
  RequireRoom(scratch_, bytes);
  const fs::path archive = scratch_ / "checkpoint.zip";
  PackFolder(listing_, archive);
  v1::Blob blob;
  blob.set_sha256(Sha256OfFile(archive));
  blob.set_size(fs::file_size(archive));
  File(archive, O_RDONLY).Sync();
  RenameDurably(archive, store_.PathOf(blob));
  return blob;
}

}  // namespace muster

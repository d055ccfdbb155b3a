#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/base/waiting.h"
#include "common/blobs/blob_store.h"
#include "common/os/folder_listing.h"
#include "common/records/command_files.h"
#include "worker/launcher/save_rule.h"

namespace muster {

// Packs the listed files into a blob. `scratch` must be on the store's file system.
v1::Blob PackIntoStore(const FolderListing& listing, const fs::path& scratch,
                       const BlobStore& store);

// One rank's copy of the folder that a command saves in. After a restart it has every rank's files,
// but it sends only those that it owns: the ones that this rank wrote, now or before the restart.
class CheckpointFolder {
 public:
  using Filter = std::function<bool(const fs::path& name)>;

  // `left_out` picks what is no part of a checkpoint.
  CheckpointFolder(fs::path folder, fs::path scratch, const BlobStore& store, Filter left_out);

  // The folder stands for the ranks in `own`, whose files win over others' of the same name.
  void Restore(const std::vector<RankFiles>& checkpoint, const std::set<int>& own);
  // Call it just before the program starts. What is there then counts as a whole save.
  void Adopt(bool owns_what_is_there, int sharers);

  // TensorBoard's files are always open, so they count only `at_the_end`.
  FolderState Look(bool at_the_end = false);
  // Takes the last look for a whole save. What another rank has `removed` is no longer sent, as on
  // a shared disk it would be gone.
  void MarkWhole(const std::set<std::string>& removed);
  bool Owns(const std::string& name) const { return owned_.contains(name); }
  bool OwnsAnything() const { return !owned_.empty(); }

  // The part's shard and files, as of the last look. Nothing if it changes meanwhile. The largest
  // files, up to `most_files`, are blobs of their own, so that they travel only when they change.
  std::optional<v1::CheckpointPart> Pack(size_t most_files);
  // All in one archive, for when the program has ended.
  v1::Blob PackWhole() const;

 private:
  using Stamps = std::map<std::string, std::string>;  // By name. A folder's is empty.

  // Nothing if the program removes something under our hands.
  std::optional<Stamps> List(bool at_the_end) const;
  std::vector<std::string> Written() const;
  FolderListing OwnListing() const;
  v1::SavedFile Import(const std::string& name);

  const fs::path folder_;
  const fs::path scratch_;
  const BlobStore& store_;
  const Filter left_out_;

  Stamps now_;
  Stamps whole_;   // At the last whole save.
  Stamps steady_;  // When it was last steady.
  std::set<std::string> owned_;
  std::set<std::string> last_written_;   // For the last whole save.
  std::map<std::string, int> versions_;  // How often each file has been written since.
  std::map<std::string, std::pair<std::string, v1::Blob>> imported_;  // With the stamp at the time.
  std::deque<double> pauses_;  // The latest since then, in seconds.
  int sharers_ = 1;
  int expected_ = 0;
  int bursts_ = 0;
  int whole_saves_ = 0;
  bool has_written_ = false;
  Clock::time_point changed_at_;
  std::optional<Clock::time_point> pending_since_;
};

}  // namespace muster

#pragma once

#include <string>

#include "common/base/waiting.h"
#include "common/blobs/blob_store.h"
#include "common/os/folder_listing.h"

namespace muster {

// The folder that a command saves in. The program never says when a save is complete, so one counts
// as complete when no file is open for writing and nothing has changed for a moment.
class CheckpointFolder {
 public:
  // `scratch` must be on the store's file system.
  CheckpointFolder(fs::path folder, fs::path scratch, const BlobStore& store);

  // Returns whether it has changed since the last look. The three below are as of that look.
  bool Look();
  bool Unsaved() const { return stamp_ != saved_stamp_; }
  bool Steady() const;
  // Unsaved for minutes.
  bool Restless() const;

  // False if it isn't steady, or changed while it was copied.
  bool SaveIfSteady();
  // For when the program has ended.
  const v1::Blob& Save();

  bool HasSaved() const { return !saved_.sha256().empty(); }
  const v1::Blob& saved() const { return saved_; }

 private:
  v1::Blob PackAsListed() const;

  const fs::path folder_;
  const fs::path scratch_;
  const BlobStore& store_;
  FolderListing listing_;
  std::string stamp_;
  Clock::time_point changed_at_;
  std::string saved_stamp_;
  Clock::time_point last_in_step_;  // When nothing was unsaved.
  v1::Blob saved_;
};

}  // namespace muster

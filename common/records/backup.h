// A job in a folder of its own, from which another cluster can go on. Mirrors and `jobctl backup`
// write the same thing.
#pragma once

#include <functional>
#include <vector>

#include "common/records/backup_place.h"
#include "proto/cluster.pb.h"

namespace muster {

inline constexpr int kBackupFormat = 1;

// Puts a blob of the job's in the place.
using FetchBlob = std::function<void(const v1::Blob&, BackupPlace&)>;

struct BackupContents {
  v1::Job job;
  std::string source_lineage;  // These two are as in v1::Backup.
  std::map<int64_t, std::string> data_lineages;
  v1::History history;
};

// Whether the files that a backup already has are hashed, or only measured.
enum class BackupCheck : uint8_t { kHashes, kSizes };

struct BackupFindings {
  bool had_record = false;  // There was a backup, and its record could be read.
  int64_t repaired = 0;     // Of its blobs, which were missing or damaged.
};

// Brings the job's folder under `root` up to date. If that fails at any point, the earlier backup
// is still whole. Refuses to replace one that has got further than the job.
BackupFindings WriteBackup(const std::string& root, const BackupContents& contents,
                           BackupCheck check, const FetchBlob& fetch);

// Of the job's folder under `root`, which is a path or an s3:// address.
std::string BackupAddress(const std::string& root, const v1::Job& job);

struct FoundBackup {
  v1::Backup backup;
  std::string address;
};
// The backup in `folder`, or the latest of each job in the folders under it; by id. One that can't
// be read is passed over, and adds to `errors`.
std::vector<FoundBackup> FindBackups(const std::string& folder, std::vector<std::string>& errors);

void RequireKnownFormat(const v1::Backup& backup, std::string_view reader);

}  // namespace muster

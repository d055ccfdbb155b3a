#include "coordinator/store/state_folder.h"

#include <spdlog/spdlog.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/records/records.h"

namespace muster {
namespace {

constexpr const char* kNewer = "muster.db.newer-";

[[noreturn]] void RefuseDatabase(const fs::path& folder, const std::string& cause) {
  const fs::path copy = DatabaseCopyPath(folder);
  FailInvalid(
      "{}. Nothing was changed. To recover, move muster.db, muster.db-wal and muster.db-shm out of "
      "{}, then {}. To start anew, move blobs out too; `jobctl restore` brings jobs back from a "
      "mirror or a backup",
      cause, folder.string(),
      fs::exists(copy) ? std::format("copy {} to muster.db", copy.string())
                       : "put back a copy of muster.db");
}

// Throws kDamaged. A log that belongs to another file must not be written into this one.
bool IsSoundButNew(const fs::path& path, bool network_disk) {
  // SQLite would remove the log of an empty file, so that case is told without it.
  if (!fs::exists(path) || fs::file_size(path) == 0) return true;
  Sqlite sqlite(path);
  sqlite.LeaveAsFound();
  if (network_disk) sqlite.Script("PRAGMA locking_mode = EXCLUSIVE");
  sqlite.RequireSound();
  return sqlite.Integer("PRAGMA user_version") == 0;
}

void KeepCopyIfNewer(const fs::path& folder, Database& database) {
  const fs::path path = DatabaseCopyPath(folder);
  if (!fs::exists(path)) return;
  try {
    Sqlite copy(path);
    copy.Script("PRAGMA locking_mode = EXCLUSIVE");
    if (database.DescendsFrom(copy)) return;
    database.ReserveJobIds(copy.Integer("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'"));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged) throw;
    spdlog::warn("{}; a new copy will replace it", error.what());
    return;
  }
  const fs::path kept = folder / std::format("{}{}", kNewer, UnixMilliseconds());
  RenameDurably(path, kept);
  spdlog::warn(
      "muster.db lacks things that its copy has, so that is kept as {}; see `jobctl doctor`",
      kept.string());
}

}  // namespace

Database OpenDatabase(const fs::path& folder, const BlobStore& blobs, bool network_disk) {
  const fs::path path = folder / "muster.db";
  try {
    if (const auto count = std::ssize(blobs.List()); IsSoundButNew(path, network_disk) && count > 0)
      RefuseDatabase(folder, std::format("{} is missing or empty, but {} holds {}", path.string(),
                                         blobs.folder().string(), Count(count, "blob")));
    Database database(path, {}, network_disk);
    KeepCopyIfNewer(folder, database);
    return database;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged) throw;
    RefuseDatabase(folder, std::format("the database is damaged ({})", error.what()));
  }
}

fs::path DatabaseCopyPath(const fs::path& folder) { return folder / "muster.db.copy"; }

std::set<std::string> BlobsOfDatabase(const fs::path& path) {
  std::set<std::string> blobs;
  Sqlite copy(path);
  copy.Script("PRAGMA locking_mode = EXCLUSIVE");
  for (const v1::Job& job : ReadJobs(copy)) {
    for (const v1::Blob& blob : BlobsOf(job)) blobs.insert(blob.sha256());
  }
  return blobs;
}

std::vector<fs::path> NewerDatabases(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with(kNewer)) paths.push_back(entry.path());
  }
  return paths;
}

}  // namespace muster

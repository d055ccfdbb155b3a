#include "common/records/backup.h"

#include <fcntl.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/os/contents.h"
#include "common/os/file_stamp.h"
#include "common/records/records.h"

namespace muster {
namespace {

constexpr const char* kRecordFile = "backup.json";

// A restored job gets a new folder, so that one restored from an old copy can't spoil a newer one.
std::string FolderNameOf(const v1::Job& job) {
  std::string name = job.spec().name().substr(0, 40) + "-" + job.lineage();
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  name.erase(0, name.find_first_not_of('-'));
  return job.restore_time() == 0 ? name : std::format("{}.{}", name, job.restore_time());
}

// In runs of a fixed length, so that all but the last are the same blobs next time.
template <typename Row>
void AddRuns(const google::protobuf::RepeatedPtrField<Row>& rows, Row* (v1::History::*add)(),
             const std::function<void(const v1::Blob&, const std::string&)>& keep,
             v1::Backup& backup) {
  constexpr int kRun = 2000;
  for (int start = 0; start < rows.size(); start += kRun) {
    v1::History run;
    for (int i = start; i < std::min(start + kRun, rows.size()); ++i) *(run.*add)() = rows[i];
    const std::string bytes = run.SerializeAsString();
    Sha256 hash;
    hash.Update(bytes);
    v1::Blob& blob = *backup.add_history();
    blob.set_sha256(hash.Finish());
    blob.set_size(bytes.size());
    keep(blob, bytes);
  }
}

v1::Backup ReadBackup(const fs::path& file) {
  const Json json = ReadJsonObject({file.string(), file});
  v1::Backup backup;
  // The version first: a newer file may not parse.
  const Json version = json.value("format_version", json.value("formatVersion", Json()));
  backup.set_format_version(version.is_number_integer() ? version.get<int>() : 0);
  RequireKnownFormat(backup, "jobctl");
  MessageFromJson(json.dump(), file.string(), backup);
  return backup;
}

std::optional<v1::Backup> ReadEarlierBackup(const fs::path& file) {
  try {
    return fs::exists(file) ? std::optional(ReadBackup(file)) : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kSystem) throw;
    return std::nullopt;
  }
}

// A job falls behind its backup when the database is put back, or a checkpoint is lost. The backup
// may then be all that is left of those steps.
bool HasGotFurther(const v1::Job& saved, const BackupContents& now, const BlobStore& store) {
  if (now.job.has_result()) return false;
  if (saved.has_result()) return true;
  if (CheckpointStepOf(saved) <= CheckpointStepOf(now.job)) return false;
  const v1::Checkpoint& latest = *saved.checkpoints().rbegin();
  const auto deletes_it = [&](const v1::Event& event) {
    return event.kind() == "deleted" && event.time() >= latest.time();
  };
  const auto is_there = [&](const v1::Blob& blob) {
    return IsHex(blob.sha256(), 64) && store.Has(blob);
  };
  return std::ranges::count(now.job.checkpoints(), latest.time(), &v1::Checkpoint::time) == 0 &&
         std::ranges::none_of(now.history.events(), deletes_it) &&
         std::ranges::all_of(BlobsOf(latest.manifest()), is_there);
}

}  // namespace

fs::path BackupBlobFolder(const fs::path& root, const v1::Job& job) {
  return root / FolderNameOf(job) / "blobs";
}

std::string BackupStamp(const fs::path& root, const v1::Job& job) {
  const fs::path blobs = BackupBlobFolder(root, job);
  std::error_code absent;
  std::set<fs::path> files(fs::directory_iterator(blobs, absent), {});
  files.insert(blobs.parent_path() / kRecordFile);
  Sha256 hash;
  for (const fs::path& file : files) hash.Update(file.filename().string() + StampOf(file));
  return hash.Finish();
}

BackupFindings WriteBackup(const fs::path& root, const BackupContents& contents, BackupCheck check,
                           const FetchBlob& fetch) {
  const BlobStore store(BackupBlobFolder(root, contents.job));
  const fs::path folder = store.folder().parent_path();
  const File lock(folder / "lock", O_RDWR | O_CREAT);
  if (!lock.TryLock())
    Fail(ErrorKind::kRefused, "another backup is being written to {}; try again", folder.string());
  const std::optional<v1::Backup> found = ReadEarlierBackup(folder / kRecordFile);
  const v1::Backup& earlier = found ? *found : v1::Backup::default_instance();
  if (HasGotFurther(earlier.job(), contents, store)) {
    Fail(ErrorKind::kRefused,
         "{0} has got further than the job, and stays as it is until the job catches up; to go on "
         "from there, cancel and delete the job, then `jobctl restore {0}`",
         folder.string());
  }

  v1::Backup backup;
  backup.set_format_version(kBackupFormat);
  backup.set_source_lineage(contents.source_lineage);
  backup.mutable_data_lineages()->insert(contents.data_lineages.begin(),
                                         contents.data_lineages.end());
  ClearPlaces(*backup.mutable_job() = contents.job);
  // A repair must not make this folder seem newer than one that a restored job has written since.
  const bool same = google::protobuf::util::MessageDifferencer::Equals(backup.job(), earlier.job());
  backup.set_time(same ? earlier.time() : UnixMilliseconds());

  BackupFindings findings{.had_record = found.has_value()};
  std::set<std::string> promised;
  for (const v1::Blob& blob : BlobsOf(earlier.job())) promised.insert(blob.sha256());
  for (const v1::Blob& blob : earlier.history()) promised.insert(blob.sha256());
  std::set<std::string> needed;
  const auto lacks = [&](const v1::Blob& blob) {
    if (!needed.insert(blob.sha256()).second) return false;
    if (check == BackupCheck::kSizes ? store.Has(blob) : store.Verify(blob) || store.TakeBack(blob))
      return false;
    findings.repaired += promised.contains(blob.sha256()) ? 1 : 0;
    return true;
  };
  for (const v1::Blob& blob : BlobsOf(contents.job)) {
    if (lacks(blob)) fetch(blob, store);
  }
  const auto keep = [&](const v1::Blob& blob, const std::string& bytes) {
    if (lacks(blob)) store.Add(bytes);
  };
  AddRuns(contents.history.steps(), &v1::History::add_steps, keep, backup);
  AddRuns(contents.history.events(), &v1::History::add_events, keep, backup);
  AddRuns(contents.history.logs(), &v1::History::add_logs, keep, backup);
  WriteFileAtomically(folder / kRecordFile, MessageToJson(backup));

  for (const BlobStore::Entry& blob : store.List()) {
    if (!needed.contains(blob.sha256)) store.Remove(blob.sha256);
  }
  store.RemoveLeftovers({});
  return findings;
}

std::vector<FoundBackup> FindBackups(const fs::path& folder, std::vector<std::string>& errors) {
  if (!fs::is_directory(folder))
    FailInvalid("{} is not a folder; name a mirror or a backup", folder.string());
  std::vector<fs::path> folders = {folder};
  if (!fs::exists(folder / kRecordFile)) folders.assign(fs::directory_iterator(folder), {});
  std::vector<FoundBackup> found;
  for (const fs::path& each : folders) {
    if (std::error_code error; !fs::exists(each / kRecordFile, error)) continue;
    try {
      found.push_back({ReadBackup(each / kRecordFile), each / "blobs"});
    } catch (const Error& error) {
      errors.push_back(std::format("{}: {}", each.string(), error.what()));
    }
  }
  std::ranges::sort(found, std::greater(),
                    [](const FoundBackup& each) { return each.backup.time(); });
  std::set<std::string> seen;
  std::vector<FoundBackup> latest;
  for (const FoundBackup& each : found) {
    if (seen.insert(each.backup.job().lineage()).second) latest.push_back(each);
  }
  std::ranges::stable_sort(latest, {},
                           [](const FoundBackup& each) { return each.backup.job().id(); });
  return latest;
}

void RequireKnownFormat(const v1::Backup& backup, std::string_view reader) {
  if (backup.format_version() < 1) FailInvalid("this is not a backup of Muster's");
  if (backup.format_version() > kBackupFormat)
    FailInvalid("the backup has format {}, and this {} reads up to {}; upgrade it",
                backup.format_version(), reader, kBackupFormat);
}

}  // namespace muster

#include "common/records/backup.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/records/records.h"

namespace muster {
namespace {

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

std::optional<v1::Backup> ReadBackup(BackupPlace& place) {
  const std::optional<std::string> text = place.ReadRecord();
  if (!text) return std::nullopt;
  const Json json = ParseJson(*text, "backup.json");
  if (!json.is_object()) FailInvalid("backup.json must hold a JSON object");
  v1::Backup backup;
  // The version first: a newer file may not parse.
  const Json version = json.value("format_version", json.value("formatVersion", Json()));
  backup.set_format_version(version.is_number_integer() ? version.get<int>() : 0);
  RequireKnownFormat(backup, "jobctl");
  MessageFromJson(json.dump(), "backup.json", backup);
  return backup;
}

std::optional<v1::Backup> ReadEarlierBackup(BackupPlace& place) {
  try {
    return ReadBackup(place);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kSystem) throw;
    return std::nullopt;
  }
}

// A job falls behind its backup when the database is put back, or a checkpoint is lost. The backup
// may then be all that is left of those steps.
bool HasGotFurther(const v1::Job& saved, const BackupContents& now, BackupPlace& place) {
  if (now.job.has_result()) return false;
  if (saved.has_result()) return true;
  if (CheckpointStepOf(saved) <= CheckpointStepOf(now.job)) return false;
  const v1::Checkpoint& latest = *saved.checkpoints().rbegin();
  const auto deletes_it = [&](const v1::Event& event) {
    return event.kind() == "deleted" && event.time() >= latest.time();
  };
  const auto is_there = [&](const v1::Blob& blob) {
    return IsHex(blob.sha256(), 64) && place.Has(blob);
  };
  return std::ranges::count(now.job.checkpoints(), latest.time(), &v1::Checkpoint::time) == 0 &&
         std::ranges::none_of(now.history.events(), deletes_it) &&
         std::ranges::all_of(BlobsOf(latest.manifest()), is_there);
}

}  // namespace

std::string BackupAddress(const std::string& root, const v1::Job& job) {
  return std::format("{}{}{}", root, root.ends_with('/') ? "" : "/", FolderNameOf(job));
}

BackupFindings WriteBackup(const std::string& root, const BackupContents& contents,
                           BackupCheck check, const FetchBlob& fetch) {
  const std::string folder = BackupAddress(root, contents.job);
  const std::unique_ptr<BackupPlace> place = BackupPlace::At(folder);
  place->BeginWriting();
  const std::optional<v1::Backup> found = ReadEarlierBackup(*place);
  const v1::Backup& earlier = found ? *found : v1::Backup::default_instance();
  if (HasGotFurther(earlier.job(), contents, *place)) {
    Fail(ErrorKind::kRefused,
         "{0} has got further than the job, and stays as it is until the job catches up; to go on "
         "from there, cancel and delete the job, then `jobctl restore {0}`",
         folder);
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
    if (check == BackupCheck::kSizes ? place->Has(blob) : place->IsSound(blob)) return false;
    findings.repaired += promised.contains(blob.sha256()) ? 1 : 0;
    return true;
  };
  for (const v1::Blob& blob : BlobsOf(contents.job)) {
    if (lacks(blob)) fetch(blob, *place);
  }
  const auto keep = [&](const v1::Blob& blob, const std::string& bytes) {
    if (lacks(blob)) place->Receive(blob, [&](const BlobStore& store) { store.Add(bytes); });
  };
  AddRuns(contents.history.steps(), &v1::History::add_steps, keep, backup);
  AddRuns(contents.history.events(), &v1::History::add_events, keep, backup);
  AddRuns(contents.history.logs(), &v1::History::add_logs, keep, backup);
  place->Commit(MessageToJson(backup), needed);
  return findings;
}

std::vector<FoundBackup> FindBackups(const std::string& folder, std::vector<std::string>& errors) {
  const std::unique_ptr<BackupPlace> top = BackupPlace::At(folder);
  std::vector<FoundBackup> found;
  for (const std::string& each : top->ReadRecord() ? std::vector{folder} : top->Subfolders()) {
    try {
      if (const auto backup = ReadBackup(*BackupPlace::At(each))) found.push_back({*backup, each});
    } catch (const Error& error) {
      errors.push_back(std::format("{}: {}", each, error.what()));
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

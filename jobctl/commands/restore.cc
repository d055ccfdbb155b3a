#include <iostream>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/cli/progress_line.h"
#include "common/hub/hub.h"
#include "common/records/backup.h"
#include "common/records/records.h"
#include "jobctl/command.h"

namespace muster {
namespace {

// A job can do without a checkpoint or a run of its history, but not without its inputs or result.
v1::Backup UploadBackup(const Client& client, const FoundBackup& found) {
  ProgressLine line;
  const std::unique_ptr<BackupPlace> place = BackupPlace::At(found.address);
  std::set<std::string> sent;
  const auto send = [&](const v1::Blob& blob) {
    if (sent.contains(blob.sha256())) return;
    place->WithFile(blob, [&](const fs::path& path) {
      client.Upload(blob, path, [&](uint64_t done) {
        line.ShowTransfer("uploading", MakeFile("the backup,", blob), done);
      });
    });
    sent.insert(blob.sha256());
  };
  // Returns false if the backup's copy is missing or damaged.
  const auto upload = [&](const v1::Blob& blob) {
    try {
      send(blob);
      return true;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
      return false;
    }
  };
  v1::Backup backup = found.backup;
  v1::Job& job = *backup.mutable_job();
  job.clear_checkpoints();
  std::ranges::for_each(BlobsOf(job), send);
  for (const v1::Checkpoint& checkpoint : found.backup.job().checkpoints()) {
    if (std::ranges::all_of(BlobsOf(checkpoint.manifest()), upload)) {
      *job.add_checkpoints() = checkpoint;
    } else {
      line.Print(std::format("warning: job {}'s checkpoint of step {} is damaged, and is left out",
                             job.id(), checkpoint.manifest().loop().step()));
    }
  }
  backup.clear_history();
  for (const v1::Blob& run : found.backup.history()) {
    if (upload(run)) {
      *backup.add_history() = run;
    } else {
      line.Print(std::format(
          "warning: some of job {}'s metrics, events or logs are damaged, and are left out",
          job.id()));
    }
  }
  return backup;
}

void RestoreOne(const Client& client, const FoundBackup& found, const Arguments& given) {
  v1::RestoreRequest request;
  *request.mutable_backup() = UploadBackup(client, found);
  request.mutable_overrides()->Assign(given.overrides.begin(), given.overrides.end());
  const v1::Job& old = found.backup.job();
  if (AwaitsHub(SettingsOf(old.spec()), old.inputs())) request.set_hub_token(HubToken());
  const v1::RestoreReply reply = client.Restore(request);
  const v1::Job& job = reply.job();
  std::cout << job.id() << '\n' << std::flush;
  std::cerr << std::format("job {} ({}) {} job {}: {} after step {}\n", old.id(),
                           OneLine(old.spec().name()),
                           reply.was_here() ? "was here already, as" : "is now", job.id(),
                           v1::JobState_Name(job.state()), job.step());
}

void Restore(const std::string& folder, const Arguments& given) {
  std::vector<std::string> errors;
  const std::vector<FoundBackup> backups = FindBackups(folder, errors);
  if (backups.empty() && errors.empty())
    Fail(ErrorKind::kNotFound,
         "{} holds no backup; name a checkpoint.mirror, or what `jobctl backup` wrote", folder);
  const Client client = given.Connect();
  client.Nodes();  // Uploads sit out an outage, so first find out whether anyone is there at all.
  for (const FoundBackup& found : backups) {
    try {
      RestoreOne(client, found, given);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kUnreachable) throw;
      errors.push_back(std::format("{}: {}", found.address, error.what()));
    }
  }
  if (!errors.empty()) Fail(ErrorKind::kRefused, "can't restore {}", Join(errors, "\nnor "));
}

}  // namespace

void AddRestore(CLI::App& app, Arguments& arguments) {
  const auto folder = std::make_shared<std::string>();
  Command command(app, arguments, "restore",
                  "Take in the jobs of a mirror or a backup, and print their ids");
  command
      ->add_option("folder", *folder,
                   "All of it, or one job's folder in it. It may be s3://BUCKET/FOLDER")
      ->required()
      ->type_name("DIR");
  command.TakesOverrides().Runs([folder](const Arguments& given) { Restore(*folder, given); });
}

}  // namespace muster

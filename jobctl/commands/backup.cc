#include "common/records/backup.h"

#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/cli/progress_line.h"
#include "common/job/settings.h"
#include "common/os/address.h"
#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/download.h"

namespace muster {
namespace {

// Empty if the job was deleted.
std::string LineageOf(const Client& client, int64_t id) {
  try {
    return client.Job(id).lineage();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotFound) throw;
    return "";
  }
}

void BackUpOnce(const Client& client, int64_t id, const std::string& folder) {
  const v1::Job job = client.Job(id);
  const JobSettings settings = SettingsOf(job.spec());
  BackupContents contents{job};
  if (settings.model.from_job && job.inputs().model().empty())
    contents.source_lineage = LineageOf(client, settings.model.from_job->job);
  for (const AwaitedCorpus& each : AwaitedCorpora(settings, job.inputs()))
    contents.data_lineages[each.job] = LineageOf(client, each.job);
  v1::History& history = contents.history;
  for (const v1::StepMetrics& row : client.Metrics(id)) *history.add_steps() = row;
  for (const v1::Event& event : client.Events(id)) *history.add_events() = event;
  for (const v1::LogLine& line : client.Logs(id, 0, std::nullopt)) *history.add_logs() = line;
  ProgressLine line;
  const auto fetch = [&](const v1::Blob& blob, BackupPlace& place) {
    place.Receive(blob,
                  [&](const BlobStore& store) { DownloadFile(client, job, blob, store, line); });
  };
  const BackupFindings findings = WriteBackup(folder, contents, BackupCheck::kHashes, fetch);
  if (findings.repaired > 0) {
    line.Print(std::format("warning: repaired {} of job {}'s earlier backup; check that disk",
                           Count(findings.repaired, "missing or damaged file"), id));
  }
}

// A running job's old checkpoints go while we copy, so a missing blob calls for a fresh look.
void BackUp(const Client& client, int64_t id, const std::string& folder) {
  for (int tries = 1;; ++tries) {
    try {
      BackUpOnce(client, id, folder);
      return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kNotFound || tries == 5) throw;
    }
  }
}

void Backup(const std::vector<std::string>& words, const Arguments& given) {
  if (words.back().find_first_not_of("0123456789") == std::string::npos)
    FailInvalid("name a folder last, as in `jobctl backup {} backups`", words.back());
  const Client client = given.Connect();
  std::vector<int64_t> ids;
  for (const std::string& word : std::span(words).first(words.size() - 1)) {
    const v1::Job job = client.Job(ParseJobId(word));
    RefuseReplay(job);
    ids.push_back(job.id());
  }
  // On another cluster, the id that a replay vouches for could be another job's.
  for (const v1::Job& job : ids.empty() ? client.Jobs() : std::vector<v1::Job>()) {
    if (!job.has_replay()) ids.push_back(job.id());
  }
  if (!ParseS3Address(words.back())) MakeFolder(words.back());
  int64_t done = 0;
  for (const int64_t id : ids) {
    try {
      BackUp(client, id, words.back());
      ++done;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kUnreachable) throw;
      std::cerr << std::format("job {}: {}\n", id, OneLine(error.what()));
    }
  }
  if (done < std::ssize(ids))
    Fail(ErrorKind::kRefused, "backed up only {} of {}; the causes are above", done,
         Count(std::ssize(ids), "job"));
  std::cerr << std::format("backed up {} to {}\n", Count(done, "job"), words.back());
}

}  // namespace

void AddBackup(CLI::App& app, Arguments& arguments) {
  const auto words = std::make_shared<std::vector<std::string>>();
  Command command(app, arguments, "backup",
                  "Copy some jobs, or all, to a folder that `restore` reads");
  command
      ->add_option("what", *words,
                   "Ids, or none for every job; then the folder, or s3://BUCKET/FOLDER")
      ->required()
      ->type_name("[ID...] DIR");
  command.Runs([words](const Arguments& given) { Backup(*words, given); });
}

}  // namespace muster

#include "jobctl/submission.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/cli/progress_line.h"
#include "common/hub/hub.h"
#include "common/os/archive.h"
#include "common/records/records.h"

namespace muster {

v1::Job SubmitJob(const Client& client, const v1::JobSpec& spec, const LocalInputs& local,
                  const Submission& submission) {
  client.Nodes();  // Uploads sit out an outage, so first find out whether anyone is there at all.
  v1::SubmitRequest request;
  request.set_spec(SpecToJson(spec).dump());
  request.set_plan(submission.plan);
  request.set_sweep(submission.sweep);
  for (const std::string& name : Split(spec.secrets(), "\n")) {
    if (const auto value = SecretFromShell(name)) (*request.mutable_secrets())[name] = *value;
  }
  ProgressLine line;
  const auto upload = [&](const std::vector<NamedPath>& paths, auto* files) {
    for (const NamedPath& path : paths) {
      const v1::File& file = *files->Add() = MakeFile(path, DescribeFile(path.path));
      client.Upload(file.blob(), path.path,
                    [&](uint64_t done) { line.ShowTransfer("uploading", file, done); });
    }
  };
  request.mutable_inputs()->set_model_license(local.model_license);
  upload(local.model, request.mutable_inputs()->mutable_model());
  for (const Part part : kParts)
    upload(local.data[part], &FilesOf(*request.mutable_inputs(), part));
  if (local.score_tokenizer) {
    FileList tokenizer;
    upload({*local.score_tokenizer}, &tokenizer);
    *request.mutable_inputs()->mutable_score_tokenizer() = tokenizer[0];
  }
  if (local.folder)
    *request.mutable_inputs()->mutable_folder() = UploadFolder(client, *local.folder);
  // Always with an id, so that a retry after a lost reply can't queue the job twice.
  request.set_submission_id(submission.id.empty() ? RandomHex(16) : Printable(submission.id));
  if (AwaitsHub(SettingsOf(spec), request.inputs())) request.set_hub_token(HubToken());
  return client.Submit(request);
}

v1::File UploadFolder(const Client& client, const FolderListing& folder) {
  const TemporaryFolder scratch;
  const fs::path archive = scratch.path() / "folder.zip";
  PackFolder(folder, archive);
  v1::File file = MakeFile("folder.zip", DescribeFile(archive));
  ProgressLine line;
  client.Upload(file.blob(), archive,
                [&](uint64_t done) { line.ShowTransfer("uploading", file, done); });
  return file;
}

std::optional<std::string> SecretFromShell(const std::string& name) {
  std::optional<std::string> value = GetEnv(name.c_str());
  if (value && !IsUtf8(*value))
    FailInvalid("the secret {} isn't UTF-8 text; encode it, as with base64", name);
  return value;
}

void RequireSecrets(const ProgramSettings& program) {
  for (const std::string& name : program.secrets) {
    if (!SecretFromShell(name))
      FailInvalid(
          "secrets: {0} has no value in this shell; `export {0}=...` first, or take it off the "
          "list",
          name);
  }
}

}  // namespace muster

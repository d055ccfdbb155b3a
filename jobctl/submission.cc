#include "jobctl/submission.h"

#include "common/base/text.h"
#include "common/cli/progress_line.h"
#include "common/hub/hub.h"
#include "common/os/archive.h"
#include "common/records/records.h"

namespace muster {

int64_t SubmitJob(const Client& client, const v1::JobSpec& spec, const LocalInputs& local,
                  const std::string& submission_id, const std::string& plan) {
  client.Nodes();  // Uploads sit out an outage, so first find out whether anyone is there at all.
  v1::SubmitRequest request;
  request.set_spec(SpecToJson(spec).dump());
  request.set_plan(plan);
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
  if (local.folder) {
    const TemporaryFolder scratch;
    PackFolder(*local.folder, scratch.path() / "folder.zip");
    FileList archive;
    upload({{"folder.zip", scratch.path() / "folder.zip"}}, &archive);
    *request.mutable_inputs()->mutable_folder() = archive[0];
  }
  // Always with an id, so that a retry after a lost reply can't queue the job twice.
  request.set_submission_id(submission_id.empty() ? RandomHex(16) : Printable(submission_id));
  if (AwaitsHub(SettingsOf(spec), request.inputs())) request.set_hub_token(HubToken());
  return client.Submit(request).id();
}

}  // namespace muster

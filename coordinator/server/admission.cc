#include "coordinator/server/admission.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/job_file.h"
#include "common/job/layout_keys.h"
#include "common/job/local_inputs.h"
#include "common/records/backup.h"
#include "common/records/records.h"

namespace muster {
namespace {

void CheckInputs(const JobSettings& settings, const v1::JobInputs& inputs, bool may_be_fetched) {
  if (inputs.has_folder() != settings.IsCommand())
    FailInvalid("a working folder must be sent exactly when the job is a command");
  for (const Part part : kParts) {
    const PartSettings& own = settings.data.parts[part];
    const FileList& files = FilesOf(inputs, part);
    if (files.empty() != (own.paths.empty() || own.OnHub()) && !(may_be_fetched && own.OnHub()))
      FailInvalid("{0} files must be sent exactly when the job reads data.{0} from local paths",
                  NameOf(part));
    if (!files.empty() && files[0].aligned())
      FailInvalid("the first {} file has none before it to be aligned with", NameOf(part));
  }
  const std::string& from = settings.model.from;
  if (inputs.model().empty() && !settings.IsCommand() && !IsHubName(from) &&
      !settings.model.from_job)
    FailInvalid("model.from is neither a Hub name nor a job, and no model files were sent");
  for (const v1::File& file : inputs.model()) {
    if (!IsPlainFileName(file.name()))
      FailInvalid("{} is not a plain file name", Quoted(file.name()));
  }
}

void CheckRecord(const v1::Job& job) {
  if (job.lineage().empty() || job.lineage().size() > 100 || job.id() < 1 ||
      job.id() > 1'000'000'000 || !v1::JobState_IsValid(job.state()))
    FailInvalid("the backup's job has no sound id, lineage or state");
  int64_t last = -1;
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    RequireKnownFormat(checkpoint.manifest(), "muster-coordinator");
    if (checkpoint.manifest().loop().step() <=
        std::exchange(last, checkpoint.manifest().loop().step()))
      FailInvalid("the backup's checkpoints are out of order");
  }
  for (const v1::File& file : FilesOf(job.result())) {
    if (!IsPlainFileName(file.name()))
      FailInvalid("{} is not a plain file name", Quoted(file.name()));
  }
}

void CheckSettledLayout(const JobSettings& settings) {
  if (settings.picks_layout)
    FailInvalid(
        "parallel: auto is for `jobctl submit` and `jobctl resume` to settle; name a layout");
  RequireWholeReplicas(settings);
}

std::string PlanNote(const std::string& plan) { return Printable(plan.substr(0, 2000)); }

// Each override's key must be under `resources` or `parallel`, or else be `also`.
v1::JobSpec Revise(const v1::JobSpec& spec,
                   const google::protobuf::RepeatedPtrField<std::string>& overrides,
                   const std::string& also = "") {
  for (const std::string& override : overrides) {
    if (!IsRevisable(override) && (also.empty() || !override.starts_with(also + "=")))
      FailInvalid("--set {}: only keys under resources and parallel{} can change; submit a new job",
                  override, also.empty() ? "" : ", and " + also + ",");
  }
  const JobFile revised = ReviseJob(spec, std::vector(overrides.begin(), overrides.end()));
  CheckSettledLayout(revised.settings);
  return revised.spec;
}

}  // namespace

core::SubmitJob AdmitSubmission(const v1::SubmitRequest& request, const std::string& mirror) {
  const JobFile job = ParseJob(request.spec(), "job");
  core::SubmitJob submit{job.spec, request.inputs(), request.submission_id(), request.hub_token(),
                         PlanNote(request.plan())};
  CheckSettledLayout(job.settings);
  if (submit.submission_id.size() > 200) FailInvalid("a submission id is at most 200 bytes");
  if (!submit.inputs.ancestors().empty())
    FailInvalid("only the coordinator fills in a job's ancestors");
  CheckInputs(job.settings, submit.inputs, /*may_be_fetched=*/false);
  if (!mirror.empty() && !submit.spec.checkpoint().has_mirror())
    submit.spec.mutable_checkpoint()->set_mirror(mirror);
  return submit;
}

core::RestoreJob AdmitRestore(const v1::RestoreRequest& request, const std::string& mirror,
                              const BlobStore& blobs) {
  RequireKnownFormat(request.backup(), "muster-coordinator");
  core::RestoreJob restore{.backup = request.backup(), .hub_token = request.hub_token()};
  v1::Job& job = *restore.backup.mutable_job();
  if (!mirror.empty()) job.mutable_spec()->mutable_checkpoint()->set_mirror(mirror);
  *job.mutable_spec() = Revise(job.spec(), request.overrides(), "checkpoint.mirror");
  CheckInputs(SettingsOf(job.spec()), job.inputs(), /*may_be_fetched=*/true);
  CheckRecord(job);
  uint64_t bytes = 0;
  for (const v1::Blob& blob : restore.backup.history()) {
    bytes += blob.size();
    if (bytes > 1'000'000'000) FailInvalid("the backup's history is over the limit of 1 GB");
    if (!blobs.Has(blob) || !restore.history.MergeFromString(ReadFile(blobs.PathOf(blob))))
      FailInvalid("blob {:.12} of the backup's history is missing or damaged", blob.sha256());
  }
  return restore;
}

core::ResumeJob AdmitResume(const v1::ResumeRequest& request, const v1::JobSpec& spec) {
  core::ResumeJob resume{
      .job = request.job(), .plan = PlanNote(request.plan()), .hub_token = request.hub_token()};
  if (!request.overrides().empty()) resume.revised = Revise(spec, request.overrides());
  return resume;
}

}  // namespace muster

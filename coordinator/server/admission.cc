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
    bool has_local = false;
    bool has_others = false;
    for (const v1::File& file : files) {
      if (file.corpus() < 0 || (file.corpus() > 0 && file.corpus() >= std::ssize(own.corpora)))
        FailInvalid("{} belongs to no item of data.{}", Quoted(file.name()), NameOf(part));
      (CorpusOf(own, file.corpus()).origin == Corpus::Origin::kLocal ? has_local : has_others) =
          true;
    }
    if (has_local != own.Has(Corpus::Origin::kLocal) || (has_others && !may_be_fetched))
      FailInvalid("{0} files must be sent exactly when the job reads data.{0} from local paths",
                  NameOf(part));
    if (!files.empty() && files[0].aligned())
      FailInvalid("the first {} file has none before it to be aligned with", NameOf(part));
  }
  if (inputs.has_score_tokenizer() == settings.scores.sentencepiece.empty())
    FailInvalid("a tokenizer for scores must be sent exactly when scores.sentencepiece is set");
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

// Only the values of the secrets that the spec names.
core::Secrets AdmitSecrets(const v1::JobSpec& spec,
                           const google::protobuf::Map<std::string, std::string>& given) {
  core::Secrets secrets;
  size_t bytes = 0;
  for (const std::string& name : Split(spec.secrets(), "\n")) {
    if (!given.contains(name)) continue;
    const std::string& value = secrets[name] = given.at(name);
    bytes += value.size();
    if (value.empty() || value.find('\0') != value.npos)
      FailInvalid("the secret {} is empty, or has a NUL byte", name);
  }
  if (bytes > 100'000) FailInvalid("a job's secrets are at most 100 kB in all");
  return secrets;
}

// Each override's key must be under `resources` or `parallel`, mend a command, or else be `also`.
v1::JobSpec Revise(const v1::JobSpec& spec,
                   const google::protobuf::RepeatedPtrField<std::string>& overrides,
                   const std::string& also = "") {
  for (const std::string& override : overrides) {
    if (IsRevisable(override) || (IsCommand(spec) && MendsProgram(override)) ||
        (!also.empty() && override.starts_with(also + "=")))
      continue;
    FailInvalid("--set {}: only keys under resources and {}{} can change; submit a new job",
                override,
                IsCommand(spec) ? "recovery, and those that say how the command runs" : "parallel",
                also.empty() ? "" : ", and " + also + ",");
  }
  const JobFile revised = ReviseJob(spec, std::vector(overrides.begin(), overrides.end()));
  CheckSettledLayout(revised.settings);
  return revised.spec;
}

v1::Replay ChooseStretch(const v1::VerifyRequest& request, const v1::Job& job) {
  std::map<int64_t, const v1::Checkpoint*> saved = {{0, nullptr}};
  std::vector<std::string> steps;
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    const int64_t step = checkpoint.manifest().loop().step();
    if (step > 0 && saved.emplace(step, &checkpoint).second) steps.push_back(std::to_string(step));
  }
  if (steps.empty()) {
    Fail(ErrorKind::kRefused, "job {} has no checkpoint to compare with; {}", job.id(),
         job.state() == v1::SUCCEEDED ? "next time, set checkpoint.last: true"
                                      : "wait until it has saved one");
  }
  const auto to = saved.find(request.has_to_step() ? request.to_step() : saved.rbegin()->first);
  if (to == saved.end() || to == saved.begin())
    FailInvalid("--to must be the step of a checkpoint; job {} has {}", job.id(), Join(steps));
  const int64_t from = request.has_from_step() ? request.from_step() : std::prev(to)->first;
  if (!saved.contains(from) || from >= to->first) {
    FailInvalid("--from must be 0, or the step of a checkpoint before {}; job {} has {}", to->first,
                job.id(), Join(steps));
  }
  v1::Replay replay;
  replay.set_job(job.id());
  replay.set_from_step(from);
  replay.set_to_step(to->first);
  replay.set_state_hash(to->second->manifest().state_hash());
  for (const std::string& node : NodesBetween(job, from, to->first)) replay.add_nodes(node);
  return replay;
}

}  // namespace

core::SubmitJob AdmitSubmission(const v1::SubmitRequest& request, const std::string& mirror) {
  const JobFile job = ParseJob(request.spec(), "job");
  core::SubmitJob submit{job.spec, request.inputs(), request.submission_id(), request.hub_token(),
                         PlanNote(request.plan())};
  CheckSettledLayout(job.settings);
  submit.sweep = Printable(request.sweep().substr(0, 100));
  submit.secrets = AdmitSecrets(job.spec, request.secrets());
  for (const std::string& name : job.settings.program.secrets) {
    if (!submit.secrets.contains(name)) FailInvalid("no value was sent for the secret {}", name);
  }
  if (submit.submission_id.size() > 200) FailInvalid("a submission id is at most 200 bytes");
  if (!submit.inputs.ancestors().empty())
    FailInvalid("only the coordinator fills in a job's ancestors");
  CheckInputs(job.settings, submit.inputs, /*may_be_fetched=*/false);
  if (!mirror.empty() && !submit.spec.checkpoint().has_mirror())
    submit.spec.mutable_checkpoint()->set_mirror(mirror);
  return submit;
}

core::SubmitJob AdmitExtension(const v1::SubmitRequest& request, const v1::Job& finished) {
  RefuseReplay(finished);
  if (finished.state() != v1::SUCCEEDED || !Trains(finished.spec())) {
    Fail(ErrorKind::kRefused,
         "job {} is {}; only a training job that has succeeded can be extended", finished.id(),
         Trains(finished.spec()) ? v1::JobState_Name(finished.state()) : "no training job");
  }
  std::vector<std::string> overrides;
  bool longer = false;
  bool more_patient = false;
  for (const std::string& override : request.overrides()) {
    const std::string key(Trim(override.substr(0, override.find('='))));
    const bool lengthens = key == "train.steps" || key == "train.epochs" || key == "train.tokens";
    const bool stops_later = key == "validation.patience";
    if (!lengthens && !stops_later && key != "name" && !key.starts_with("checkpoint.") &&
        !key.starts_with("generation.") && !IsRevisable(override)) {
      FailInvalid(
          "--set {}: an extension can change only its length, its patience, its name, and keys "
          "under resources, parallel, checkpoint and generation; to change others, submit a job "
          "with model.from: job:{}",
          Printable(override), finished.id());
    }
    longer |= lengthens;
    more_patient |= stops_later;
    overrides.push_back(override);
  }
  const v1::Result& result = finished.result();
  // The first release didn't record its plan.
  const int64_t planned =
      std::max({result.planned_steps(), result.last_step(), finished.spec().train().steps()});
  if (result.last_step() < planned && !more_patient)
    FailInvalid("job {} stopped early, and would again; raise validation.patience", finished.id());
  if (result.last_step() == planned && !longer)
    FailInvalid("say how long the job is to be in all, as in --set train.epochs=6");
  JobFile job = ReviseJob(finished.spec(), overrides);
  if (longer && job.settings.train.steps.value_or(INT64_MAX) <= planned)
    FailInvalid("job {} already had {}; raise train.steps", finished.id(), Count(planned, "step"));
  if (longer) {
    const std::string earlier = job.spec.train().earlier_steps();
    job.spec.mutable_train()->set_earlier_steps(
        std::format("{}{}{}", earlier, earlier.empty() ? "" : "\n", planned));
  }
  CheckSettledLayout(job.settings);
  return {.spec = job.spec,
          .inputs = finished.inputs(),
          .submission_id = Printable(request.submission_id().substr(0, 200)),
          .extends = finished.id()};
}

core::SubmitJob AdmitReplay(const v1::SubmitRequest& request, const v1::Job& original) {
  RefuseReplay(original);
  const JobSettings settings = SettingsOf(original.spec());
  if (!settings.train.SumsByParcel() || !settings.Trains()) {
    Fail(ErrorKind::kRefused,
         "job {} doesn't train with train.reproducible: anywhere, so other slots would give other "
         "bits; `jobctl drill` checks such a job on one cluster",
         original.id());
  }
  const v1::Replay replay = ChooseStretch(request.verifies(), original);
  // The fewer its ranks, the likelier that it keeps off the nodes that it is to check.
  std::vector<std::string> overrides = {
      std::format("resources.ranks={}", settings.resources.min_ranks)};
  for (const std::string& override : request.overrides()) {
    if (!IsRevisable(override)) {
      FailInvalid("--set {}: a replay can change only keys under resources and parallel",
                  Printable(override));
    }
    overrides.push_back(override);
  }
  JobFile job = ReviseJob(original.spec(), overrides);
  CheckSettledLayout(job.settings);
  job.spec.set_name(std::format("verify-{}", original.id()));
  job.spec.mutable_checkpoint()->clear_mirror();
  return {.spec = job.spec,
          .inputs = original.inputs(),
          .submission_id = Printable(request.submission_id().substr(0, 200)),
          .replay = replay};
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
  resume.secrets = AdmitSecrets(resume.revised.value_or(spec), request.secrets());
  if (request.has_folder()) {
    if (!IsCommand(spec)) FailInvalid("job {} is no command, so it has no folder", request.job());
    resume.folder = MakeFile("folder.zip", request.folder().blob());
  }
  return resume;
}

core::PrioritizeJob AdmitPriority(const v1::PrioritizeRequest& request, const v1::JobSpec& spec) {
  // For its error, if the number is out of the key's bounds.
  ReviseJob(spec, std::vector{std::format("resources.priority={}", request.priority())});
  return {request.job(), request.priority()};
}

}  // namespace muster

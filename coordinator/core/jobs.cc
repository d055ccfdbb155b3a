#include "coordinator/core/jobs.h"

#include "common/base/text.h"
#include "common/job/job_key.h"
#include "common/job/sources.h"
#include "common/records/records.h"
#include "coordinator/core/checkpoints.h"
#include "coordinator/core/inputs.h"
#include "coordinator/core/membership.h"

namespace muster::core {
namespace {

void Require(bool allowed, const JobEntry& job, std::string_view rule) {
  if (!allowed)
    Fail(ErrorKind::kRefused, "job {} is {}; {}", job.id(), v1::JobState_Name(job.record.state()),
         rule);
}

// Resources, the layout and the mirror can be revised, and files from the Hub or another job come
// later, so none tells two submits apart.
std::string Identity(v1::JobSpec spec, v1::JobInputs inputs) {
  for (const JobKey& key : JobKeys()) {
    if (key.effect == JobKey::Effect::kPlacement) key.Clear(spec);
  }
  spec.mutable_checkpoint()->clear_mirror();
  // Muster fills in these two, and an earlier release didn't.
  spec.mutable_data()->clear_rules();
  spec.mutable_generation()->clear_from_model();
  if (ParseJobSource(spec.model().from())) spec.mutable_data()->clear_split_seed();
  inputs.clear_model();
  inputs.clear_model_license();
  inputs.clear_model_commit();
  inputs.clear_ancestors();
  const DataSettings data = SettingsOf(spec).data;
  for (const Part part : kParts) {
    for (v1::File& file : std::exchange(FilesOf(inputs, part), {})) {
      if (CorpusOf(data.parts[part], file.corpus()).origin != Corpus::Origin::kLocal) continue;
      file.clear_corpus();
      *FilesOf(inputs, part).Add() = file;
    }
  }
  return spec.SerializeAsString() + inputs.SerializeAsString();
}

std::string DescribeResources(const v1::JobSpec::Resources& resources) {
  const auto& ranks = resources.ranks();
  std::string text = std::format("resources.ranks is now {}", ranks.min());
  if (ranks.min() != ranks.max()) text += std::format(" to {}", ranks.max());
  if (resources.priority() != 0) text += std::format("; priority {}", resources.priority());
  if (resources.has_gpu_memory()) text += "; gpu_memory " + resources.gpu_memory();
  if (resources.has_labels()) text += "; labels " + Join(Split(resources.labels(), "\n"));
  return text;
}

// Steps are pure, so those after the last checkpoint are repeated, and lead to the same state.
void Extend(Turn& turn, JobEntry& job, const v1::Job& finished) {
  if (!finished.checkpoints().empty()) {
    v1::Checkpoint& checkpoint = *turn.Change(job).add_checkpoints();
    *checkpoint.mutable_manifest() = finished.checkpoints().rbegin()->manifest();
    checkpoint.set_time(turn.now.wall);
    GoToCheckpoint(turn, job);
  }
  const int64_t repeated = finished.result().last_step() - job.record.step();
  turn.Note(job, "extended",
            std::format("goes on from job {}, {}{}", finished.id(),
                        finished.checkpoints().empty()
                            ? "which has no checkpoint"
                            : std::format("at its checkpoint of step {}", job.record.step()),
                        repeated > 0 ? ", and first repeats " + Count(repeated, "step") : ""));
}

}  // namespace

void Handle(Turn& turn, const SubmitJob& submit) {
  for (const auto& [id, job] : turn.state.jobs) {
    if (submit.submission_id.empty() || job.record.submission_id() != submit.submission_id)
      continue;
    if (Identity(job.record.spec(), job.record.inputs()) != Identity(submit.spec, submit.inputs)) {
      Fail(ErrorKind::kRefused,
           "submission id {} belongs to job {}, which is a different job; choose another id",
           Quoted(submit.submission_id), id);
    }
    turn.effects.submitted_job = id;
    return;
  }
  JobSettings settings = SettingsOf(submit.spec);
  RequireSourceJobs(turn.state, settings, submit.inputs);
  if (submit.extends != 0) FindJob(turn.state, submit.extends);  // For its error.
  const int64_t id = turn.effects.submitted_job = ++turn.state.last_job_id;
  JobEntry& job = turn.state.jobs[id] = {.settings = std::move(settings)};
  job.record.set_id(id);
  v1::Job& record = turn.Change(job);
  record.set_submission_id(submit.submission_id);
  *record.mutable_spec() = submit.spec;
  *record.mutable_inputs() = submit.inputs;
  record.set_submit_time(turn.now.wall);
  record.set_lineage(std::format("{}-{}", id, turn.now.wall));
  if (AwaitsHub(job.settings, submit.inputs)) {
    record.set_reason("fetching from the Hub");
    turn.effects.rows.hub_tokens[id] = submit.hub_token;
  }
  turn.Note(job, "submitted", std::format("queued as {}", Quoted(submit.spec.name())));
  if (!submit.plan.empty()) turn.Note(job, "planned", submit.plan);
  if (submit.extends != 0) {
    Extend(turn, job, FindJob(turn.state, submit.extends).record);
  } else {
    InheritSplit(turn, job);
  }
}

void Handle(Turn& turn, const CancelJob& cancel) {
  JobEntry& job = FindJob(turn.state, cancel.job);
  if (job.record.state() == v1::CANCELLED) return;
  Require(job.Active() || job.record.state() == v1::PAUSED, job, "it has already ended");
  Stop(turn, job, v1::CANCELLED, std::format("cancelled at step {}", job.record.step()));
}

void Handle(Turn& turn, const PauseJob& pause) {
  JobEntry& job = FindJob(turn.state, pause.job);
  if (job.record.state() == v1::PAUSED) return;
  Require(job.Active(), job, "it has already ended");
  turn.Change(job).set_pause_requested(true);
  job.no_save_before = {};
}

void Handle(Turn& turn, const ResumeJob& resume) {
  JobEntry& job = FindJob(turn.state, resume.job);
  Require(!job.Active() && job.record.state() != v1::SUCCEEDED, job,
          "only a paused, failed or cancelled job can be resumed");
  v1::Job& record = turn.Change(job);
  if (resume.revised) {
    std::string change = DescribeResources(resume.revised->resources());
    if (const Parallelism layout = LayoutOf(*resume.revised); layout != job.layout()) {
      change += "; parallel " + DescribeLayout(layout);
      SetLayout(*record.mutable_spec(), layout);
    }
    turn.Note(job, "revised", change);
    *record.mutable_spec()->mutable_resources() = resume.revised->resources();
    job.settings = SettingsOf(record.spec());
  }
  if (!resume.plan.empty()) turn.Note(job, "planned", resume.plan);
  if (record.state() != v1::PAUSED) record.set_restarts_forgiven(record.restarts());
  if (record.generation() > 0) {
    record.set_generation(record.generation() + 1);
    record.set_stopped_milliseconds(record.stopped_milliseconds() + turn.now.wall -
                                    record.end_time());
  }
  record.set_end_time(0);
  record.set_state(v1::PENDING);
  record.set_reason("resumed");
  if (AwaitsHub(job.settings, record.inputs()) && !resume.hub_token.empty())
    turn.effects.rows.hub_tokens[job.id()] = resume.hub_token;
  TakeBackCheckpoints(turn, job);
  RollBack(turn, job);
  turn.Note(job, "resumed", std::format("queued again, after step {}", record.step()));
}

void Handle(Turn& turn, const DeleteJob& request) {
  JobEntry& job = FindJob(turn.state, request.job);
  Require(!job.Active() && job.record.state() != v1::PAUSED, job, "cancel it first");
  const std::set<std::string> blobs = BlobsOfJob(job.record);
  turn.effects.released_blobs.assign(blobs.begin(), blobs.end());
  if (request.checkpoints_only) {
    ReleaseSetAside(turn, job, INT64_MAX);
    turn.Change(job).clear_checkpoints();
    turn.Note(job, "deleted", "the checkpoints were deleted");
  } else {
    turn.effects.rows.deleted_jobs.push_back(request.job);
    turn.state.jobs.erase(request.job);
    turn.state.index.Remove(request.job);
  }
}

}  // namespace muster::core

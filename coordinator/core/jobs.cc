#include "coordinator/core/jobs.h"

#include "common/base/text.h"
#include "common/job/job_key.h"
#include "common/job/sources.h"
#include "common/os/files.h"
#include "common/records/records.h"
#include "coordinator/core/checkpoints.h"
#include "coordinator/core/inputs.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/owners.h"
#include "coordinator/core/replays.h"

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
  if (resources.has_time_limit()) text += "; time_limit " + resources.time_limit();
  return text;
}

void Revise(Turn& turn, JobEntry& job, const v1::JobSpec& revised) {
  v1::JobSpec& spec = *turn.Change(job).mutable_spec();
  std::string change = DescribeResources(revised.resources());
  if (IsCommand(spec)) {
    for (const JobKey& key : JobKeys()) {
      if (key.effect != JobKey::Effect::kPlacement && key.Get(revised) != key.Get(spec))
        change += std::format("; {} has changed", key.key);
    }
    spec = revised;
  } else if (const Parallelism layout = LayoutOf(revised); layout != job.layout()) {
    change += "; parallel " + DescribeLayout(layout);
    SetLayout(spec, layout);
  }
  turn.Note(job, "revised", change);
  *spec.mutable_resources() = revised.resources();
  job.settings = SettingsOf(spec);
}

// Steps are pure, so those after the last checkpoint are repeated, and lead to the same state.
void Extend(Turn& turn, JobEntry& job, const v1::Job& finished) {
  if (!finished.checkpoints().empty()) {
    *turn.Change(job).mutable_steps_by_node() = finished.steps_by_node();
    StartFrom(turn, job, *finished.checkpoints().rbegin());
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
    if (submit.submission_id.empty() || job.record.submission_id() != submit.submission_id ||
        (!turn.by.is_operator && job.record.owner() != turn.by.name))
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
  if (submit.replay) RequireStartOf(turn.state, *submit.replay);
  v1::Job fresh;
  fresh.set_owner(turn.by.name);
  *fresh.mutable_inputs() = submit.inputs;
  RequireAllowedPriority(turn, fresh.owner(), settings.resources.priority);
  RequireAllowedRanks(turn, fresh.owner(), settings.resources.min_ranks);
  RequireRoomFor(turn, fresh);
  const int64_t id = turn.effects.submitted_job = ++turn.state.last_job_id;
  fresh.set_id(id);
  JobEntry& job = turn.state.jobs[id] = {.record = fresh, .settings = std::move(settings)};
  v1::Job& record = turn.Change(job);
  turn.ChangeOwner(record.owner());
  record.set_sweep(submit.sweep);
  if (!submit.secrets.empty()) turn.effects.rows.secrets[id] = submit.secrets;
  record.set_submission_id(submit.submission_id);
  *record.mutable_spec() = submit.spec;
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
  } else if (submit.replay) {
    BeginReplay(turn, job, *submit.replay);
  } else {
    InheritSplit(turn, job);
  }
}

void Handle(Turn& turn, const CancelJob& cancel) {
  JobEntry& job = OwnJob(turn, cancel.job);
  if (job.record.state() == v1::CANCELLED) return;
  Require(job.Active() || job.record.state() == v1::PAUSED, job, "it has already ended");
  const bool by_another = !turn.by.name.empty() && turn.by.name != job.record.owner();
  Stop(turn, job, v1::CANCELLED,
       std::format("cancelled at step {}{}", job.record.step(),
                   by_another ? " by " + turn.by.name : ""));
}

void Handle(Turn& turn, const PauseJob& pause) {
  JobEntry& job = OwnJob(turn, pause.job);
  if (job.record.state() == v1::PAUSED) return;
  Require(job.Active(), job, "it has already ended");
  if (!job.record.pause_requested()) turn.Note(job, "pausing", "was asked to save and pause");
  turn.Change(job).set_pause_requested(true);
  job.no_save_before = {};
}

void Handle(Turn& turn, const ResumeJob& resume) {
  JobEntry& job = OwnJob(turn, resume.job);
  Require(!job.Active() && job.record.state() != v1::SUCCEEDED, job,
          "only a paused, failed or cancelled job can be resumed");
  const auto& wanted = (resume.revised ? *resume.revised : job.record.spec()).resources();
  // A priority that an operator gave the job stays.
  if (wanted.priority() > job.priority())
    RequireAllowedPriority(turn, job.record.owner(), wanted.priority());
  RequireAllowedRanks(turn, job.record.owner(), wanted.ranks().min());
  if (resume.folder && !job.record.checkpoints().empty() &&
      (fs::path(job.settings.checkpoint.folder) / "").lexically_normal() == ".") {
    Fail(ErrorKind::kRefused,
         "job {0} saves its whole working folder, so its checkpoint would bring the old code back; "
         "`jobctl export {0} DIR`, mend the code there, and submit that",
         job.id());
  }
  v1::Job& record = turn.Change(job);
  if (resume.revised) Revise(turn, job, *resume.revised);
  if (resume.folder) {
    turn.effects.released_blobs.push_back(record.inputs().folder().blob().sha256());
    *record.mutable_inputs()->mutable_folder() = *resume.folder;
    turn.Note(job, "revised",
              std::format("the working folder is now {:.12}", resume.folder->blob().sha256()));
  }
  if (!resume.secrets.empty()) turn.effects.rows.secrets[job.id()] = resume.secrets;
  record.clear_held_milliseconds();
  record.clear_out_of_time();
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

void Handle(Turn& turn, const PrioritizeJob& request) {
  JobEntry& job = OwnJob(turn, request.job);
  Require(job.record.state() != v1::SUCCEEDED, job, "its priority no longer matters");
  if (request.priority == job.priority()) return;
  if (request.priority > job.priority())
    RequireAllowedPriority(turn, job.record.owner(), request.priority);
  turn.Note(
      job, "revised",
      std::format("resources.priority is now {}, and was {}", request.priority, job.priority()));
  turn.Change(job).mutable_spec()->mutable_resources()->set_priority(request.priority);
  job.settings = SettingsOf(job.record.spec());
}

void Handle(Turn& turn, const DeleteJob& request) {
  JobEntry& job = OwnJob(turn, request.job);
  if (request.checkpoints_only && request.keep_latest) {
    Require(!job.Active(), job, "it removes its own old checkpoints, as checkpoint.keep says");
    const int removed = KeepCheckpoints(turn, job, 1);
    turn.Note(job, "pruned", "deleted " + Count(removed, "old checkpoint"));
    return;
  }
  Require(!job.Active() && job.record.state() != v1::PAUSED, job, "cancel it first");
  const std::set<std::string> blobs = BlobsOfJob(job.record);
  turn.effects.released_blobs.assign(blobs.begin(), blobs.end());
  if (request.checkpoints_only) {
    ReleaseSetAside(turn, job, INT64_MAX);
    turn.Change(job).clear_checkpoints();
    turn.Note(job, "deleted", "the checkpoints were deleted");
    return;
  }
  v1::Owner& owner = turn.ChangeOwner(job.record.owner());
  owner.set_deleted_slot_seconds(owner.deleted_slot_seconds() + job.record.slot_seconds());
  // The job's own events go with it.
  turn.NoteOfCluster("deleted", std::format("job {} ({}){} was deleted", job.id(),
                                            Quoted(job.record.spec().name()),
                                            owner.name().empty() ? "" : " of " + owner.name()));
  turn.effects.rows.deleted_jobs.push_back(request.job);
  turn.state.jobs.erase(request.job);
  turn.state.index.Remove(request.job);
}

}  // namespace muster::core

#include "coordinator/core/backups.h"

#include "common/records/records.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/owners.h"

namespace muster::core {
namespace {

// 0 if there is none.
int64_t IdWith(const State& state, const std::string& (v1::Job::*field)() const,
               const std::string& value) {
  for (const auto& [id, job] : state.jobs) {
    if ((job.record.*field)() == value) return id;
  }
  return 0;
}

// The job whose model it waits for may have another id here.
void Relink(const State& state, const v1::Backup& backup, v1::Job& record) {
  const auto source = SettingsOf(record.spec()).model.from_job;
  if (!source || !record.inputs().model().empty()) return;
  const int64_t id = IdWith(state, &v1::Job::lineage, backup.source_lineage());
  if (id == 0)
    Fail(ErrorKind::kRefused, "it needs the model of the backup's job {}; restore that one first",
         source->job);
  record.mutable_spec()->mutable_model()->set_from(
      std::format("job:{}{}{}", id, source->which.empty() ? "" : "@", source->which));
}

// Likewise for the jobs whose predictions it waits for.
void RelinkData(const State& state, const v1::Backup& backup, v1::Job& record) {
  for (const Part part : kParts) {
    std::map<std::string, std::string> paths;
    const JobSettings settings = SettingsOf(record.spec());
    for (const AwaitedCorpus& each : AwaitedCorpora(settings, record.inputs())) {
      if (each.part != part) continue;
      const auto lineage = backup.data_lineages().find(each.job);
      const int64_t id = lineage == backup.data_lineages().end()
                             ? 0
                             : IdWith(state, &v1::Job::lineage, lineage->second);
      if (id == 0)
        Fail(ErrorKind::kRefused,
             "it needs the predictions of the backup's job {}; restore that one first", each.job);
      paths[settings.data.parts[part].corpora[each.place].path] = std::format("job:{}", id);
    }
    if (paths.empty()) continue;
    v1::JobSpec::Data& keys = *record.mutable_spec()->mutable_data();
    std::string& lines = *ByPart<std::string*>{keys.mutable_train(), keys.mutable_validation(),
                                               keys.mutable_test()}[part];
    lines = WithPaths(lines, [&](const std::string& path) {
      return paths.contains(path) ? paths.at(path) : path;
    });
  }
}

void AddHistory(Rows& rows, int64_t id, const v1::History& history) {
  for (const v1::StepMetrics& row : history.steps()) rows.metrics.emplace_back(id, row);
  for (const v1::Event& event : history.events()) rows.events.emplace_back(event).set_job(id);
  for (const v1::LogLine& line : history.logs()) rows.logs.emplace_back(line).set_job(id);
}

}  // namespace

void Handle(Turn& turn, const RestoreJob& restore) {
  State& state = turn.state;
  v1::Job record = restore.backup.job();
  turn.effects.submitted_job = IdWith(state, &v1::Job::lineage, record.lineage());
  if (turn.effects.submitted_job != 0) return;
  Relink(state, restore.backup, record);
  RelinkData(state, restore.backup, record);
  if (!turn.by.is_operator || record.owner().empty()) record.set_owner(turn.by.name);
  RequireAllowedPriority(turn, record.owner(), record.spec().resources().priority());
  if (!turn.by.is_operator) RequireRoomFor(turn, record);
  turn.ChangeOwner(record.owner());

  const int64_t id = turn.effects.submitted_job = state.last_job_id =
      std::max(record.id(), state.last_job_id + 1);
  record.set_id(id);
  if (IdWith(state, &v1::Job::submission_id, record.submission_id()) != 0)
    record.clear_submission_id();
  record.set_restore_time(turn.now.wall);
  record.set_world_size(0);
  record.set_saving(false);
  ClearPlaces(record);
  JobEntry& job = state.jobs[id] = {.record = record};
  v1::Job& stored = turn.Change(job);
  AddHistory(turn.effects.rows, id, restore.history);
  turn.effects.rows.drop_metrics_after[id] = stored.step();
  turn.Note(job, "restored", std::format("from a backup of job {}", restore.backup.job().id()));
  if (AwaitsHub(job.settings, stored.inputs()) && (job.Active() || stored.state() == v1::PAUSED))
    turn.effects.rows.hub_tokens[id] = restore.hub_token;
  if (!job.Active()) return;
  if (stored.generation() > 0) {
    stored.set_generation(stored.generation() + 1);
    stored.set_stopped_milliseconds(stored.stopped_milliseconds() +
                                    std::max<int64_t>(turn.now.wall - restore.backup.time(), 0));
  }
  stored.set_state(v1::PENDING);
  stored.set_reason("restored");
  RollBack(turn, job);
  if (stored.spec().has_secrets()) {
    Stop(turn, job, v1::PAUSED,
         std::format("no backup holds its secrets; run `jobctl resume {}` in a shell that has them",
                     id));
  }
}

void Handle(Turn& turn, const JobMirrored& news) {
  JobEntry& job = FindJob(turn.state, news.job);
  const std::string& error = news.outcome.error();
  const bool was_failing = !job.record.mirror().error().empty();
  v1::MirrorState& mirror = *turn.Change(job).mutable_mirror();
  if (error.empty()) {
    if (was_failing) turn.Note(job, "mirrored", "the mirror is up to date again");
    if (news.outcome.repairs() > mirror.repairs())
      turn.Note(job, "warning",
                "files of the mirror were missing or damaged, and were written again");
    mirror = news.outcome;
  } else {
    if (!was_failing)
      turn.Note(job, "warning", "the mirror is behind, and will be tried again: " + error);
    mirror.set_error(error);
    mirror.clear_mark();  // Whatever was there can no longer be vouched for.
  }
}

}  // namespace muster::core

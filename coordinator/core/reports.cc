#include "coordinator/core/reports.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/records/records.h"
#include "coordinator/core/blame.h"
#include "coordinator/core/checkpoints.h"
#include "coordinator/core/membership.h"
#include "coordinator/core/nodes.h"
#include "coordinator/core/replicas.h"
#include "coordinator/core/snapshots.h"

namespace muster::core {
namespace {

void NotePace(Turn& turn, JobEntry& job, Duration step) {
  if (step.count() >= job.record.slowest_step_milliseconds())
    turn.Change(job).set_slowest_step_milliseconds(step.count() + 1);
}

// Every rank reports every step, and the first to arrive counts.
void TakeMetrics(Turn& turn, JobEntry& job, const std::string& node, const v1::StepMetrics& row) {
  NotePace(turn, job, Duration(std::llround(row.step_seconds() * 1000)));
  NoteStep(job, node, row.step());
  if (job.settings.train.SumsByParcel()) {
    v1::Job::Steps& steps = (*turn.Change(job).mutable_steps_by_node())[node];
    steps.set_first(steps.first() == 0 ? row.step() : std::min(steps.first(), row.step()));
    steps.set_last(std::max(steps.last(), row.step()));
  }
  if (row.step() <= job.record.step()) {
    if (!IsCommand(job.record.spec())) return;
    turn.effects.rows.later_metrics.emplace_back(job.id(), row);
    if (row.step() == job.record.latest().step())
      AddReported(*turn.Change(job).mutable_latest(), row);
    return;
  }
  turn.Change(job).set_step(row.step());
  const double before = job.record.latest().train_seconds();
  v1::StepMetrics& latest = *job.record.mutable_latest() = row;
  if (IsCommand(job.record.spec())) latest.set_train_seconds(before + row.train_seconds());
  job.crashes_in_a_row = 0;
  // The steps after a snapshot may be taken again before this turn's rows are written.
  if (auto& drops = turn.effects.rows.drop_metrics_after; drops.contains(job.id()))
    drops[job.id()] = LastKeptStep(job.record);
  turn.effects.rows.metrics.emplace_back(job.id(), latest);
}

std::string SummarizeResult(const v1::Job& job) {
  if (IsCommand(job.spec())) return "every rank exited with code 0";
  const v1::Result& result = job.result();
  std::vector<std::string> parts;
  if (Trains(job.spec())) {
    parts.push_back((job.step() < job.total_steps() ? "stopped early after " : "finished ") +
                    Count(job.step(), "step"));
    if (result.step() != result.last_step())
      parts.push_back("kept " + DescribeWeights(result, result.step()));
    if (result.has_validation_loss())
      parts.push_back(std::format("validation loss {:.4f}", result.validation_loss()));
  }
  if (const v1::TokenizerSwap& swap = result.tokenizer(); result.has_tokenizer()) {
    parts.push_back(std::format("{:.2f} tokens per word, from {:.2f}", swap.tokens_per_word_after(),
                                swap.tokens_per_word_before()));
  }
  if (result.test().has_bits_per_byte() && result.test().scores().empty())
    parts.push_back(std::format("{:.4f} bits per byte", result.test().bits_per_byte()));
  if (result.has_test()) parts.push_back(Count(result.test().examples(), "prediction"));
  for (const v1::Score& score : result.test().scores()) {
    if (score.metric() == "chrf") parts.push_back(std::format("chrF {:.1f}", score.value()));
    if (score.metric() == "accuracy")
      parts.push_back(std::format("accuracy {:.1f}", score.value()));
  }
  return Join(parts, "; ");
}

// Each rank of a command sends the files that it wrote.
void GatherOutputs(Turn& turn, JobEntry& job) {
  v1::Result& result = *job.record.mutable_result();
  std::set<std::string> unkept;
  std::set<std::string> found;
  for (const v1::Member& member : job.record.members()) {
    if (member.rank() > 0) result.mutable_outputs()->MergeFrom(member.result().outputs());
    unkept.insert(member.result().unkept().begin(), member.result().unkept().end());
    found.insert(member.result().found_outputs().begin(), member.result().found_outputs().end());
  }
  result.mutable_unkept()->Assign(unkept.begin(), unkept.end());
  result.mutable_found_outputs()->Assign(found.begin(), found.end());
  for (const std::string& warning : OutputWarnings(job.record)) turn.Note(job, "warning", warning);
}

void TakeResult(Turn& turn, JobEntry& job, v1::Member& member, const v1::Result& result) {
  v1::Job& record = turn.Change(job);
  *member.mutable_result() = result;
  if (std::ranges::count_if(record.members(), &v1::Member::has_result) < record.world_size())
    return;
  const v1::Result& exported = record.members(0).result();
  for (const v1::Member& other : record.members()) {
    if (other.has_result() && other.result().weights_sha256() != exported.weights_sha256()) {
      Recover(turn, job, Everyone,
              std::format("{} ended with other weights than rank 0; suspect its memory",
                          Describe(other)));
      return;
    }
  }
  *record.mutable_result() = exported;
  KeepResult(record, turn.Node(record.members(0).node()).record);
  if (IsCommand(record.spec())) GatherOutputs(turn, job);
  ReleaseSetAside(turn, job, INT64_MAX);
  const std::string summary = SummarizeResult(record);
  record.set_total_steps(record.step());
  Stop(turn, job, v1::SUCCEEDED, summary);
}

void TakeEntry(Turn& turn, const WorkerReport& event, const v1::JournalEntry& entry) {
  const auto found = turn.state.jobs.find(entry.job());
  if (found == turn.state.jobs.end()) return;
  JobEntry& job = found->second;
  // A database that is gone may have given this id to another job.
  if (!entry.tag().empty() && !entry.tag().starts_with(job.record.lineage() + "_")) return;
  if (entry.has_log()) {  // A dead rank's last words are the ones that matter most.
    v1::LogLine& line = turn.effects.rows.logs.emplace_back(entry.log());
    line.set_job(job.id());
    line.set_node(event.node);
    line.set_generation(entry.generation());
  }
  v1::Member* member = job.FindMember(event.node, entry.launch(), entry.tag());
  if (member == nullptr) return;
  // A member's steps stay true across generations, unless the ranks have gone back to a snapshot.
  // Going back to a checkpoint would have dropped the member.
  if (entry.has_metrics() && (entry.generation() >= job.record.restored_generation() ||
                              entry.metrics().step() <= job.record.restored_step()))
    TakeMetrics(turn, job, event.node, entry.metrics());
  if (entry.has_restored_step()) TakeRestore(turn, job, entry.generation(), entry.restored_step());
  if (entry.has_warning()) turn.Note(job, "warning", entry.warning());
  if (entry.has_reading()) turn.Note(job, "reading", entry.reading());
  if (entry.has_failure()) {
    TakeFailure(turn, job, *member, entry.failure(), event.incomplete.contains(job.id()));
  } else if (entry.generation() != job.record.generation() || !job.HasGroup() ||
             member->rank() < 0) {
    if (entry.has_part()) ReleasePart(turn, entry.part());
  } else if (entry.has_part()) {
    TakePart(turn, job, *member, entry.part());
  } else if (entry.has_save_failed()) {
    TakeFailedSave(turn, job, std::format("{}: {}", Describe(*member), entry.save_failed()));
  } else if (entry.has_export_failed()) {
    TakeFailedExport(turn, job, *member, entry.export_failed());
  } else if (entry.has_result()) {
    TakeResult(turn, job, *member, entry.result());
  }
}

void TakeStatus(Turn& turn, const NodeEntry& node, const v1::RankStatus& status) {
  const auto found = turn.state.jobs.find(status.job());
  if (found == turn.state.jobs.end()) return;
  JobEntry& job = found->second;
  v1::Member* member = job.FindMember(node.record.name(), status.launch(), status.tag());
  if (member == nullptr) return;
  const v1::Progress& now = status.progress();
  const bool loaded = now.phase() >= v1::STANDBY;
  const bool new_total = now.total_steps() > 0 && now.total_steps() != job.record.total_steps();
  if (member->pid() != status.pid() ||
      (loaded && (member->has_state() != now.has_state() || new_total))) {
    turn.Change(job);
    turn.stirred = true;
    member->set_pid(status.pid());
    if (loaded) member->set_has_state(now.has_state());
    if (loaded && new_total) job.record.set_total_steps(now.total_steps());
  }
  if (!std::ranges::equal(member->snapshots(), now.snapshots(), {},
                          &v1::SnapshotShares::SerializeAsString,
                          &v1::SnapshotShares::SerializeAsString)) {
    turn.Change(job);
    *member->mutable_snapshots() = now.snapshots();
  }
  const v1::Progress before = std::exchange(job.progress[status.launch()], now);
  turn.stirred |= before.phase() != now.phase() || before.generation() != now.generation();
  const bool moved = before.phase() != now.phase() || before.work_done() != now.work_done();
  if (moved) job.moved_at[status.launch()] = turn.now.steady;
  if (moved && job.HasGroup() && member->rank() >= 0) {
    // A job that only generates has no steps to tell its pace.
    if (!Trains(job.record.spec()) && before.phase() == v1::FINISHING &&
        now.phase() == v1::FINISHING)
      NotePace(turn, job, turn.now.steady - job.last_activity);
    job.last_activity = turn.now.steady;
  }
  if (!now.rendezvous().empty() && (before.generation() != now.generation() ||
                                    before.rendezvous_size() != now.rendezvous_size())) {
    turn.OrderMembers(job);
  }
  // Before any orders go out, so ranks that disagree never get each other's addresses.
  if (before.data_sha256() != now.data_sha256()) CompareData(turn, job, *member);
}

}  // namespace

void Handle(Turn& turn, const WorkerReport& event) {
  NodeEntry& node = turn.Node(event.node);
  const v1::Report& report = event.report;
  if (report.sequence() <= node.report_sequence) return;
  node.report_sequence = report.sequence();
  node.leaving = report.leaving();
  node.last_report = turn.now.steady;
  if (report.has_health()) TakeHealth(turn, node, report.health());
  HearFrom(turn, node);
  for (const v1::RankStatus& status : report.ranks()) TakeStatus(turn, node, status);
  for (const v1::JournalEntry& entry : report.journal()) {
    if (entry.sequence() <= node.record.journal_ack()) continue;
    turn.Change(node).set_journal_ack(entry.sequence());
    TakeEntry(turn, event, entry);
  }
  TakeHoldings(turn, node, report);
}

}  // namespace muster::core

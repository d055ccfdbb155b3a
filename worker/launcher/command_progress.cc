#include "worker/launcher/command_progress.h"

#include "common/base/text.h"

namespace muster {

void CommandProgress::AwaitGeneration() {
  placement_ = host_.AwaitPlacement(placement_.generation()).value_or(v1::Placement());
  host_.UpdateProgress([&](v1::Progress& progress) {
    progress.set_generation(placement_.generation());
    progress.set_phase(placement_.save_and_stop() ? v1::SAVING : v1::JOINING);
    progress.clear_rendezvous();
  });
}

void CommandProgress::Begin(const fs::path& metrics_file, const WorkingFolder* folder) {
  metrics_.emplace(metrics_file);
  folder_ = folder;
  timer_ = {};
  // First, since a rank that has done no work is stopped with no chance to save.
  NoteWork();
  SetPhase(v1::TRAINING);
}

void CommandProgress::Poll(bool ended) {
  if (!metrics_) return;
  MetricsFile& metrics = *metrics_;
  for (bool more = true; more;) {
    MetricsFile::News news = metrics.Read(ended);
    uses_metrics_file_ |= !news.rows.empty();
    PassOn(std::move(news.rows));
    if (news.total_steps > 0)
      host_.UpdateProgress(
          [&](v1::Progress& progress) { progress.set_total_steps(news.total_steps); });
    if (!news.complaint.empty())
      WarnOnce("a line of MUSTER_METRICS was passed over: " + news.complaint);
    more = news.more && ended;
  }
  if (folder_ != nullptr) PollEventFiles(ended);
}

void CommandProgress::PollEventFiles(bool ended) {
  if (const auto start = Clock::now(); ended || start >= next_walk_) {
    const WorkingFolder::News news = folder_->Look();
    // A folder of thousands of files would otherwise cost the program a core.
    next_walk_ = start + std::chrono::milliseconds(500) + 50 * (Clock::now() - start);
    for (const fs::path& path : news.event_files) event_files_.Follow(path);
    if (!news.large_unkept.empty() && !ended) {
      WarnOnce(
          std::format("the command is writing a large file that won't be kept, {}; if it matters, "
                      "name it under "
                      "`outputs` or `checkpoint.folder`",
                      Quoted(news.large_unkept)));
    }
  }
  // TensorBoard's steps may be counted in another unit, so the two aren't mixed.
  if (!uses_metrics_file_) PassOn(event_files_.Read(ended ? SIZE_MAX : 100'000));
}

void CommandProgress::PassOn(std::vector<v1::StepMetrics> rows) {
  timer_.Time(rows);
  for (v1::StepMetrics& row : rows) {
    row.set_ranks(placement_.world_size());
    v1::JournalEntry entry;
    *entry.mutable_metrics() = std::move(row);
    Record(std::move(entry));
  }
  if (!rows.empty()) NoteWork();
}

void CommandProgress::NoteWork() {
  host_.UpdateProgress(
      [](v1::Progress& progress) { progress.set_work_done(progress.work_done() + 1); });
}

void CommandProgress::SetPhase(v1::Phase phase, const std::string& detail) {
  host_.UpdateProgress([&](v1::Progress& progress) {
    progress.set_phase(phase);
    progress.set_detail(detail);
    progress.set_has_state(phase >= v1::STANDBY);
  });
}

void CommandProgress::WarnOnce(const std::string& text) {
  if (!warned_.insert(text.substr(0, 30)).second) return;
  v1::JournalEntry entry;
  entry.set_warning(Printable(text));
  Record(entry);
}

void CommandProgress::Record(v1::JournalEntry entry) {
  entry.set_generation(placement_.generation());
  host_.Record(entry);
}

}  // namespace muster

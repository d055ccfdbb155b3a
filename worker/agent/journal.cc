#include "worker/agent/journal.h"

#include <algorithm>
#include <format>
#include <utility>

#include "common/base/text.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kHeartbeat = 1s;
// Each report with entries costs the coordinator a sync, so fast steps travel together, and
// more of them the longer nothing else has happened.
constexpr Clock::duration kLeastGathering = 100ms;
// A report is also the heartbeat, and this much takes a second at 1 Mbit/s.
constexpr size_t kMaxReportBytes = size_t{128} << 10;

}  // namespace

void Journal::Add(v1::JournalEntry entry) {
  const std::scoped_lock lock(mutex_);
  const auto added = waiting_.insert(waiting_.end(), std::move(entry));
  if (added->has_log() || added->has_metrics()) {
    Backlog& backlog = backlogs_[{added->job(), added->launch(), added->body_case()}];
    backlog.entries.push_back(added);
    if (backlog.entries.size() > (added->has_log() ? max_logs_ : max_metrics_)) DropOldest(backlog);
  } else {
    hurry_ = true;
  }
  changed_.notify_all();
}

void Journal::DropOldest(Backlog& backlog) {
  if (backlog.gap) waiting_.erase(*backlog.gap);
  v1::JournalEntry& gap = *backlog.gap.emplace(backlog.entries.front());
  backlog.entries.pop_front();
  ++backlog.dropped;
  if (gap.has_log()) {
    gap.mutable_log()->set_dropped(backlog.dropped);
    gap.mutable_log()->set_text(
        std::format("[{} dropped here, as the coordinator was away or behind]",
                    Count(backlog.dropped, "line")));
  } else {
    gap.set_warning(std::format(
        "the metrics of {} up to step {} were dropped, as the coordinator was away or behind",
        Count(backlog.dropped, "step"), gap.metrics().step()));
  }
}

void Journal::NumberNext() {
  const auto next = waiting_.begin();
  // The only warnings that a backlog knows of stand for metrics.
  const auto kind = next->has_warning() ? v1::JournalEntry::kMetrics : next->body_case();
  if (const auto found = backlogs_.find({next->job(), next->launch(), kind});
      found != backlogs_.end()) {
    Backlog& backlog = found->second;
    if (backlog.gap == next) {
      backlog.gap.reset();
      backlog.dropped = 0;
    } else if (backlog.entries.front() == next) {
      backlog.entries.pop_front();
      if (backlog.entries.empty()) backlogs_.erase(found);
    }
  }
  sent_.emplace_back(std::move(*next)).set_sequence(++last_sequence_);
  waiting_.pop_front();
}

void Journal::Acknowledge(int64_t sequence) {
  const std::scoped_lock lock(mutex_);
  while (!sent_.empty() && sent_.front().sequence() <= sequence) sent_.pop_front();
  changed_.notify_all();
}

bool Journal::Fill(v1::Report& report) {
  const std::scoped_lock lock(mutex_);
  for (size_t next = 0, bytes = 0; next < sent_.size() || !waiting_.empty(); ++next) {
    behind_ = bytes > kMaxReportBytes;
    if (behind_) return false;
    if (next == sent_.size()) NumberNext();
    bytes += sent_[next].ByteSizeLong();
    *report.add_journal() = sent_[next];
  }
  return true;
}

void Journal::Hurry() {
  const std::scoped_lock lock(mutex_);
  hurry_ = true;
  changed_.notify_all();
}

void Journal::AwaitNextReport(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  // Sooner would send the same entries again, and later would waste a fast link.
  if (std::exchange(behind_, false)) {
    changed_.wait_for(lock, stop, 2 * kHeartbeat, [this] { return sent_.empty(); });
    return;
  }
  const Clock::duration gathering =
      std::clamp((Clock::now() - last_hurried_) / 4, kLeastGathering, kHeartbeat);
  changed_.wait_for(lock, stop, gathering, [this] { return hurry_; });
  changed_.wait_for(lock, stop, kHeartbeat - gathering,
                    [this] { return hurry_ || !sent_.empty() || !waiting_.empty(); });
  if (std::exchange(hurry_, false)) last_hurried_ = Clock::now();
}

}  // namespace muster

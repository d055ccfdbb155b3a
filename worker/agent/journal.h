#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>

#include "common/base/waiting.h"
#include "proto/worker.pb.h"

namespace muster {

// What must reach the coordinator exactly once, kept until it is acknowledged. It also decides when
// the next report is due. Thread-safe.
class Journal {
 public:
  // Of one process's log lines and metrics that wait to be sent, only so many of the latest are
  // kept. An entry in the place of the others says how many they were.
  explicit Journal(size_t max_logs = 50'000, size_t max_metrics = 1'000'000)
      : max_logs_(max_logs), max_metrics_(max_metrics) {}

  void Add(v1::JournalEntry entry);
  void Acknowledge(int64_t sequence);
  // Adds the oldest entries, and returns whether that was all of them.
  bool Fill(v1::Report& report);

  // Something changed that the coordinator is waiting to hear.
  void Hurry();
  // Returns at once after Hurry, soon if there are entries, and otherwise after a heartbeat's time.
  // After a full report, it returns once that is acknowledged.
  void AwaitNextReport(const std::stop_token& stop);

 private:
  using Queue = std::list<v1::JournalEntry>;
  // A job, a launch and a kind of entry.
  using Stream = std::tuple<int64_t, int64_t, v1::JournalEntry::BodyCase>;

  // One stream's part of `waiting_`.
  struct Backlog {
    std::deque<Queue::iterator> entries;
    std::optional<Queue::iterator> gap;
    int64_t dropped = 0;
  };

  // These two need `mutex_`.
  void DropOldest(Backlog& backlog);
  void NumberNext();

  const size_t max_logs_;
  const size_t max_metrics_;

  mutable std::mutex mutex_;  // Guards the fields below.
  std::condition_variable_any changed_;
  // An entry gets its number when it is first sent, and never changes after that.
  std::deque<v1::JournalEntry> sent_;
  Queue waiting_;
  std::map<Stream, Backlog> backlogs_;
  int64_t last_sequence_ = 0;
  bool hurry_ = false;
  bool behind_ = false;  // The last report had no room for every entry.
  Clock::time_point last_hurried_ = Clock::now();
};

}  // namespace muster

#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/core/events.h"
#include "coordinator/store/sqlite.h"

namespace muster {

// The most that a job keeps of its history, give or take a thousand rows.
struct HistoryLimits {
  int64_t lines = 50'000;     // The latest of its log, and as many events.
  int64_t steps = 1'000'000;  // The latest; of those before, each thousandth.
};

// With their checkpoints. It changes nothing, so it also serves for a copy.
std::vector<v1::Job> ReadJobs(Sqlite& sqlite);

// The coordinator's durable state. For one thread at a time.
class Database {
 public:
  static constexpr int64_t kPageRows = 2000;

  // Creates or migrates the file. On a `network_disk`, no other process can open it meanwhile.
  explicit Database(const fs::path& path, HistoryLimits limits = {}, bool network_disk = false);

  // Also finishes any removal that a crash cut short.
  core::StoredState Load();
  // All of it is on disk when this returns, or none of it.
  void Commit(std::span<const core::Rows> batch);
  void Commit(const core::Rows& rows) { Commit(std::span(&rows, 1)); }

  // Replaces `path` in one step with a sound copy that has no Hub tokens or secrets. Unlike the
  // other methods, it may run beside them, as it uses the database only through `exclusively`.
  void CopyTo(const fs::path& path, const Sqlite::Exclusively& exclusively);
  // Whether this database has come from that copy, and so knows all that it does.
  bool DescendsFrom(Sqlite& copy);
  // Whether someone has removed or replaced the file since it was opened.
  bool HasMoved() { return sqlite_.HasMoved(); }
  // No later job gets an id up to this one.
  void ReserveJobIds(int64_t last);

  // Each returns at most kPageRows.
  std::vector<v1::Event> EventsAfter(int64_t job, int64_t id);
  std::vector<v1::Event> EventsOfAllAfter(int64_t id);
  std::vector<v1::LogLine> LogsAfter(int64_t job, int64_t id, std::optional<int> rank);
  std::vector<v1::StepMetrics> MetricsAfter(int64_t job, int64_t step);
  int64_t LastEventId();
  // Oldest first.
  std::vector<v1::LogLine> LastLogs(int64_t job, int64_t count);
  // Empty if the job has none.
  std::string HubToken(int64_t job);
  core::Secrets SecretsOf(int64_t job);

 private:
  // Returns whether it erased a Hub token or a secret.
  bool Write(const core::Rows& rows);
  void WriteJob(v1::Job job);
  void WriteLine(const v1::LogLine& line);
  void AddToStep(int64_t job, const v1::StepMetrics& later);
  void CountRow(int64_t job);
  void TrimLog(int64_t job);
  // Removes what is left of a deleted job, or of a job's steps after `step`.
  void RemoveHistory(int64_t job);
  void RemoveMetricsAfter(int64_t job, int64_t step);
  // Repeats a DELETE ... RETURNING of a few rows until it finds none.
  void DeleteInBatches(const std::string& sql, std::initializer_list<Sqlite::Value> values);

  Sqlite sqlite_;
  std::map<int64_t, int64_t>
      last_shown_step_;  // By job. Later rows wait for a set-aside checkpoint.
  HistoryLimits limits_;
  std::map<int64_t, int64_t> rows_added_;  // By job, since it was last trimmed.
};

}  // namespace muster

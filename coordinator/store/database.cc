#include "coordinator/store/database.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/records.h"
#include "coordinator/store/schema.h"

namespace muster {
namespace {

Sqlite::Bytes Record(const google::protobuf::MessageLite& message) {
  return {message.SerializeAsString()};
}

// The query's first column is the record. For a message with an id, the second is that.
template <typename Message>
std::vector<Message> Select(Sqlite& sqlite, const std::string& sql,
                            std::initializer_list<Sqlite::Value> values = {}) {
  std::vector<Message> messages;
  sqlite.Run(sql, values, [&](const Sqlite::Row& row) {
    Message& message = messages.emplace_back();
    if (!message.ParseFromString(row.Text(0))) {
      Fail(ErrorKind::kDamaged, "the database has a damaged {}; restore it from a copy",
           message.GetTypeName());
    }
    if constexpr (requires { message.set_id(0); }) message.set_id(row.Integer(1));
  });
  return messages;
}

// It may hold a Hub token, and SQLite gives its other files this one's mode.
fs::path MadePrivate(fs::path path) {
  if (!fs::exists(path)) File(path, O_WRONLY | O_CREAT, 0600).Sync();
  return path;
}

}  // namespace

std::vector<v1::Job> ReadJobs(Sqlite& sqlite) {
  auto jobs = Select<v1::Job>(sqlite, "SELECT record, id FROM jobs ORDER BY id");
  for (v1::Job& job : jobs) {
    const auto checkpoints = Select<v1::Checkpoint>(
        sqlite, "SELECT record FROM checkpoints WHERE job = ? ORDER BY step", {job.id()});
    job.mutable_checkpoints()->Assign(checkpoints.begin(), checkpoints.end());
  }
  return jobs;
}

Database::Database(const fs::path& path, HistoryLimits limits, bool network_disk)
    : sqlite_(MadePrivate(path)), limits_(limits) {
  // SQLite then keeps the log's index in its own memory, and not in a file that it maps.
  if (network_disk) sqlite_.Script("PRAGMA locking_mode = EXCLUSIVE");
  sqlite_.Script("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON");
  Migrate(sqlite_, path, Migrations());
  sqlite_.Script("PRAGMA journal_mode = WAL");
}

core::StoredState Database::Load() {
  core::StoredState state{ReadJobs(sqlite_), Select<v1::Node>(sqlite_, "SELECT record FROM nodes"),
                          sqlite_.Integer("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'"),
                          Select<v1::Owner>(sqlite_, "SELECT record FROM owners")};
  for (const v1::Job& job : state.jobs) {
    if (!job.set_aside().empty()) last_shown_step_[job.id()] = job.step();
    RemoveMetricsAfter(job.id(), LastKeptStep(job));
  }
  std::vector<int64_t> deleted;
  sqlite_.Run("SELECT DISTINCT job FROM events WHERE job != 0 AND job NOT IN (SELECT id FROM jobs)",
              {}, [&](const Sqlite::Row& row) { deleted.push_back(row.Integer(0)); });
  for (const int64_t job : deleted) RemoveHistory(job);
  // Earlier releases kept the tokens of jobs that had ended.
  core::Rows erasures;
  sqlite_.Run(
      "SELECT job FROM hub_tokens JOIN jobs ON job = id WHERE state IN ('FAILED', 'CANCELLED')", {},
      [&](const Sqlite::Row& row) { erasures.hub_tokens[row.Integer(0)]; });
  Commit(erasures);
  return state;
}

void Database::Commit(std::span<const core::Rows> batch) {
  if (std::ranges::all_of(batch, &core::Rows::empty)) return;
  bool erased_token = false;
  sqlite_.Transaction([&] {
    for (const core::Rows& rows : batch) erased_token |= Write(rows);
  });
  // The log still has the page that held it.
  if (erased_token) sqlite_.Script("PRAGMA wal_checkpoint(TRUNCATE)");
  std::map<int64_t, int64_t> kept;  // By job. Steps that were taken again in this batch stay.
  for (const core::Rows& rows : batch) {
    for (const auto& [job, row] : rows.metrics) {
      if (kept.contains(job)) kept[job] = std::max(kept[job], row.step());
    }
    for (const auto& [job, step] : rows.drop_metrics_after) kept[job] = step;
    for (const int64_t job : rows.deleted_jobs) RemoveHistory(job);
  }
  for (const auto& [job, step] : kept) RemoveMetricsAfter(job, step);
}

void Database::RemoveHistory(int64_t job) {
  last_shown_step_.erase(job);
  RemoveMetricsAfter(job, -1);
  // Events go last, as Load tells by them that something is left.
  for (const char* table : {"logs", "events"}) {
    DeleteInBatches(
        std::format(
            "DELETE FROM {0} WHERE id IN (SELECT id FROM {0} WHERE job = ? LIMIT 200) RETURNING 1",
            table),
        {job});
  }
}

void Database::RemoveMetricsAfter(int64_t job, int64_t step) {
  DeleteInBatches(
      "DELETE FROM metrics WHERE job = ?1 AND step IN (SELECT step FROM metrics WHERE job = ?1 AND "
      "step > ?2 LIMIT 4000) RETURNING 1",
      {job, step});
}

// Every freed page passes through the log, so one transaction would need as much room as it frees.
void Database::DeleteInBatches(const std::string& sql,
                               std::initializer_list<Sqlite::Value> values) {
  try {
    for (bool found = true; std::exchange(found, false);) {
      sqlite_.Run(sql, values, [&](const Sqlite::Row&) { found = true; });
      if (found) sqlite_.Script("PRAGMA wal_checkpoint(PASSIVE)");
    }
  } catch (const Error& error) {
    spdlog::warn("{}; some old rows stay until the next start", error.what());
  }
}

void Database::CopyTo(const fs::path& path, const Sqlite::Exclusively& exclusively) {
  const fs::path partial = path.string() + ".partial";
  fs::remove(partial);
  int64_t bytes = 0;
  exclusively([&] {
    bytes =
        sqlite_.Integer("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
  });
  RequireRoom(FolderOf(path), bytes);
  try {
    {
      Sqlite copy(MadePrivate(partial));
      copy.Script(
          "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
      sqlite_.CopyTo(copy, exclusively);
      copy.RequireSound();
      copy.Script(
          "PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; DELETE FROM hub_tokens; DELETE "
          "FROM private_variables");
    }
    File(partial, O_RDONLY).Sync();
    RenameDurably(partial, path);
  } catch (const Error&) {
    fs::remove(partial);
    throw;
  }
}

bool Database::DescendsFrom(Sqlite& copy) {
  const std::string last_id = "SELECT seq FROM sqlite_sequence WHERE name = 'events'";
  if (copy.Integer(last_id) > sqlite_.Integer(last_id)) return false;
  // Two that have each gone on from an older one give the same number to different events.
  bool same = true;
  for (const v1::Event& theirs :
       Select<v1::Event>(copy, "SELECT record, id FROM events ORDER BY id DESC LIMIT 100")) {
    for (const v1::Event& ours :
         Select<v1::Event>(sqlite_, "SELECT record, id FROM events WHERE id = ?", {theirs.id()}))
      same &= ours.time() == theirs.time();
  }
  return same;
}

void Database::ReserveJobIds(int64_t last) {
  sqlite_.Transaction([&] {
    const int64_t own = sqlite_.Integer("SELECT seq FROM sqlite_sequence WHERE name = 'jobs'");
    sqlite_.Run("DELETE FROM sqlite_sequence WHERE name = 'jobs'");
    sqlite_.Run("INSERT INTO sqlite_sequence VALUES ('jobs', ?)", {std::max(own, last)});
  });
}

bool Database::Write(const core::Rows& rows) {
  bool erased_token = false;
  for (const v1::Job& job : rows.jobs) WriteJob(job);
  for (const v1::Node& node : rows.nodes) {
    sqlite_.Run("REPLACE INTO nodes VALUES (?, ?, ?)",
                {node.name(), v1::NodeState_Name(node.state()), Record(node)});
  }
  for (const v1::Owner& owner : rows.owners)
    sqlite_.Run("REPLACE INTO owners VALUES (?, ?)", {owner.name(), Record(owner)});
  for (const v1::Event& event : rows.events) {
    sqlite_.Run("INSERT INTO events VALUES (NULL, ?, ?, ?)",
                {event.job(), event.kind(), Record(event)});
    CountRow(event.job());
  }
  for (const v1::LogLine& line : rows.logs) WriteLine(line);
  for (const auto& [job, row] : rows.metrics) {
    sqlite_.Run("REPLACE INTO metrics VALUES (?, ?, ?, ?)",
                {job, row.step(), row.loss(), Record(row)});
    CountRow(job);
  }
  for (const auto& [job, row] : rows.later_metrics) AddToStep(job, row);
  const auto erase_token = [&](int64_t job) {
    sqlite_.Run("DELETE FROM hub_tokens WHERE job = ? RETURNING job", {job},
                [&](const Sqlite::Row&) { erased_token = true; });
  };
  for (const auto& [job, token] : rows.hub_tokens) {
    erase_token(job);
    if (!token.empty()) sqlite_.Run("INSERT INTO hub_tokens VALUES (?, ?)", {job, token});
  }
  const auto erase_secrets = [&](int64_t job) {
    sqlite_.Run("DELETE FROM private_variables WHERE job = ? RETURNING job", {job},
                [&](const Sqlite::Row&) { erased_token = true; });
  };
  for (const auto& [job, secrets] : rows.secrets) {
    if (secrets.empty()) erase_secrets(job);
    for (const auto& [name, value] : secrets)
      sqlite_.Run("REPLACE INTO private_variables VALUES (?, ?, ?)", {job, name, value});
  }
  for (const std::string& node : rows.forgotten_nodes)
    sqlite_.Run("DELETE FROM nodes WHERE name = ?", {node});
  for (const int64_t job : rows.deleted_jobs) {
    erase_token(job);
    erase_secrets(job);
    sqlite_.Run("DELETE FROM jobs WHERE id = ?", {job});
    sqlite_.Run("DELETE FROM checkpoints WHERE job = ?", {job});
  }
  return erased_token;
}

// A redraw gets a new id, so that whoever follows the log sees it.
void Database::WriteLine(const v1::LogLine& line) {
  if (line.redraws()) {
    for (const v1::LogLine& last : Select<v1::LogLine>(
             sqlite_,
             "SELECT record, id FROM logs WHERE job = ? AND rank = ? ORDER BY id DESC LIMIT 1",
             {line.job(), int64_t{line.rank()}})) {
      if (last.unfinished()) sqlite_.Run("DELETE FROM logs WHERE id = ?", {last.id()});
    }
  }
  sqlite_.Run("INSERT INTO logs VALUES (NULL, ?, ?, ?)",
              {line.job(), int64_t{line.rank()}, Record(line)});
  CountRow(line.job());
}

void Database::AddToStep(int64_t job, const v1::StepMetrics& later) {
  for (v1::StepMetrics& row : Select<v1::StepMetrics>(
           sqlite_, "SELECT record FROM metrics WHERE job = ? AND step = ?", {job, later.step()})) {
    if (AddReported(row, later))
      sqlite_.Run("REPLACE INTO metrics VALUES (?, ?, ?, ?)",
                  {job, row.step(), row.loss(), Record(row)});
  }
}

void Database::CountRow(int64_t job) {
  if (++rows_added_[job] < 1000) return;
  rows_added_.erase(job);
  TrimLog(job);
  sqlite_.Run(
      "DELETE FROM events WHERE job = ?1 AND id <= (SELECT id FROM events WHERE job = ?1 ORDER BY "
      "id DESC LIMIT 1 OFFSET ?2)",
      {job, limits_.lines});
  sqlite_.Run(
      "DELETE FROM metrics WHERE job = ?1 AND step % 1000 != 0 AND step <= "
      "(SELECT max(step) FROM metrics WHERE job = ?1) - ?2",
      {job, limits_.steps});
}

// The newest of the lines that go is rewritten, to stand for them all.
void Database::TrimLog(int64_t job) {
  const auto last = Select<v1::LogLine>(
      sqlite_, "SELECT record, id FROM logs WHERE job = ? ORDER BY id DESC LIMIT 1 OFFSET ?",
      {job, limits_.lines});
  if (last.empty()) return;
  v1::LogLine gap = last[0];
  int64_t dropped = 0;
  for (const v1::LogLine& line : Select<v1::LogLine>(
           sqlite_, "DELETE FROM logs WHERE job = ? AND id <= ? RETURNING record, id",
           {job, gap.id()}))
    dropped += std::max<int64_t>(line.dropped(), 1);
  gap.set_dropped(dropped);
  gap.set_text(std::format("[{} dropped here; a job keeps its last {}]", Count(dropped, "line"),
                           limits_.lines));
  sqlite_.Run("INSERT INTO logs VALUES (?, ?, ?, ?)",
              {gap.id(), job, int64_t{gap.rank()}, Record(gap)});
}

void Database::WriteJob(v1::Job job) {
  last_shown_step_.erase(job.id());
  if (!job.set_aside().empty()) last_shown_step_[job.id()] = job.step();
  sqlite_.Run("DELETE FROM checkpoints WHERE job = ?", {job.id()});
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    sqlite_.Run("INSERT INTO checkpoints VALUES (?, ?, ?)",
                {job.id(), checkpoint.manifest().loop().step(), Record(checkpoint)});
  }
  job.clear_checkpoints();
  sqlite_.Run("REPLACE INTO jobs VALUES (?, ?, ?, ?)",
              {job.id(), job.spec().name(), v1::JobState_Name(job.state()), Record(job)});
}

std::vector<v1::Event> Database::EventsAfter(int64_t job, int64_t id) {
  return Select<v1::Event>(
      sqlite_, "SELECT record, id FROM events WHERE job = ? AND id > ? ORDER BY id LIMIT ?",
      {job, id, kPageRows});
}

std::vector<v1::Event> Database::EventsOfAllAfter(int64_t id) {
  return Select<v1::Event>(
      sqlite_, "SELECT record, id FROM events WHERE id > ? ORDER BY id LIMIT ?", {id, kPageRows});
}

int64_t Database::LastEventId() {
  return sqlite_.Integer("SELECT seq FROM sqlite_sequence WHERE name = 'events'");
}

std::vector<v1::LogLine> Database::LogsAfter(int64_t job, int64_t id, std::optional<int> rank) {
  return Select<v1::LogLine>(
      sqlite_,
      "SELECT record, id FROM logs WHERE job = ? AND id > ? AND (? OR rank = ?) ORDER BY id LIMIT "
      "?",
      {job, id, int64_t{rank ? 0 : 1}, int64_t{rank.value_or(0)}, kPageRows});
}

std::vector<v1::StepMetrics> Database::MetricsAfter(int64_t job, int64_t step) {
  const auto last = last_shown_step_.find(job);
  return Select<v1::StepMetrics>(
      sqlite_,
      "SELECT record FROM metrics WHERE job = ? AND step > ? AND step <= ? ORDER BY step LIMIT ?",
      {job, step, last == last_shown_step_.end() ? INT64_MAX : last->second, kPageRows});
}

std::vector<v1::LogLine> Database::LastLogs(int64_t job, int64_t count) {
  auto lines = Select<v1::LogLine>(
      sqlite_, "SELECT record, id FROM logs WHERE job = ? ORDER BY id DESC LIMIT ?", {job, count});
  std::ranges::reverse(lines);
  return lines;
}

core::Secrets Database::SecretsOf(int64_t job) {
  core::Secrets secrets;
  sqlite_.Run("SELECT name, value FROM private_variables WHERE job = ?", {job},
              [&](const Sqlite::Row& row) { secrets.emplace(row.Text(0), row.Text(1)); });
  return secrets;
}

std::string Database::HubToken(int64_t job) {
  std::string token;
  sqlite_.Run("SELECT token FROM hub_tokens WHERE job = ?", {job},
              [&](const Sqlite::Row& row) { token = row.Text(0); });
  return token;
}

}  // namespace muster

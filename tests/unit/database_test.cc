#include "coordinator/store/database.h"

#include "coordinator/store/schema.h"
#include "tests/unit/testing.h"

namespace muster {
namespace {

core::Rows JobWithHistory(int64_t id) {
  core::Rows rows;
  v1::Job& job = rows.jobs.emplace_back();
  job.set_id(id);
  job.set_step(20);
  job.mutable_spec()->set_name("'); DROP TABLE jobs; --");
  for (const int step : {9, 10})
    job.add_checkpoints()->mutable_manifest()->mutable_loop()->set_step(step);
  rows.events.emplace_back().set_job(id);
  for (int step = 1; step <= 20; ++step)
    rows.metrics.emplace_back(id, v1::StepMetrics()).second.set_step(step);
  rows.hub_tokens[id] = "secret";
  return rows;
}

TEST(Database, GivesBackWhatWasCommitted) {
  const Scratch scratch;
  core::Rows rows = JobWithHistory(1);
  rows.drop_metrics_after[1] = 10;
  rows.nodes.emplace_back().set_name("n1");
  Database(scratch / "db").Commit(rows);

  Database database(scratch / "db");
  const core::StoredState state = database.Load();
  EXPECT_EQ(state.jobs.at(0).SerializeAsString(), rows.jobs[0].SerializeAsString());
  EXPECT_EQ(state.nodes.at(0).name(), "n1");
  EXPECT_EQ(database.MetricsAfter(1, 4).size(), 6);
  EXPECT_EQ(database.HubToken(1), "secret");
  EXPECT_EQ(Sqlite(scratch / "db").Integer("SELECT journal_mode = 'wal' FROM pragma_journal_mode"),
            1);
}

TEST(Database, AJobsHistoryIsBoundedAndOtherJobsKeepTheirs) {
  const Scratch scratch;
  Database database(scratch / "db", {.lines = 10, .steps = 100});
  database.Commit(JobWithHistory(1));
  core::Rows rows;
  for (int step = 1; step <= 5000; ++step) {
    rows.metrics.emplace_back(2, v1::StepMetrics()).second.set_step(step);
    v1::LogLine& line = rows.logs.emplace_back();
    line.set_job(2);
    line.set_text(std::to_string(step));
  }
  database.Commit(rows);
  const auto lines = database.LogsAfter(2, 0, std::nullopt);
  EXPECT_EQ(lines.size(), 11);
  EXPECT_EQ(lines.front().dropped(), 4990);
  EXPECT_EQ(lines.back().text(), "5000");
  const auto steps = database.MetricsAfter(2, 0);
  EXPECT_EQ(steps.size(), 104);
  EXPECT_EQ(steps.front().step(), 1000);
  EXPECT_EQ(database.MetricsAfter(1, 0).size(), 20);
}

TEST(Database, ADeletedJobLeavesNoRowsAndItsIdIsNotReused) {
  const Scratch scratch;
  Database database(scratch / "db");
  database.Commit(JobWithHistory(1));
  database.Commit(JobWithHistory(2));
  database.Commit({.deleted_jobs = {2}});
  EXPECT_EQ(database.Load().jobs.size(), 1);
  EXPECT_EQ(database.Load().last_job_id, 2);
  EXPECT_TRUE(database.MetricsAfter(2, 0).empty() && database.EventsAfter(2, 0).empty() &&
              database.HubToken(2).empty());
  EXPECT_EQ(database.MetricsAfter(1, 0).size(), 20);
}

TEST(Database, ItsCopyHasNoTokenAndHasWhatWasCommittedMeanwhile) {
  const Scratch scratch;
  Database database(scratch / "db");
  core::Rows rows = JobWithHistory(1);
  for (int line = 0; line < 900; ++line) rows.logs.emplace_back().set_text(std::string(4000, 'x'));
  database.Commit(rows);
  int64_t jobs = 1;
  database.CopyTo(scratch / "copy", [&](const std::function<void()>& work) {
    work();
    if (jobs < 3) database.Commit(JobWithHistory(++jobs));
    return true;
  });
  EXPECT_THAT(ReadFile(scratch / "copy"), testing::Not(HasSubstr("secret")));
  EXPECT_EQ(Database(scratch / "copy").Load().jobs.size(), 3);
  EXPECT_EQ(database.HubToken(1), "secret");
}

TEST(Database, AStartFinishesARemovalAndErasesAnEndedJobsToken) {
  const Scratch scratch;
  core::Rows failed = JobWithHistory(1);
  failed.jobs[0].set_state(v1::FAILED);
  failed.jobs[0].set_step(10);
  Database(scratch / "db").Commit(std::array{failed, JobWithHistory(2)});
  Sqlite(scratch / "db").Run("DELETE FROM jobs WHERE id = 2");
  Database database(scratch / "db");
  database.Load();
  EXPECT_EQ(database.MetricsAfter(1, 0).size(), 10);
  EXPECT_TRUE(database.MetricsAfter(2, 0).empty() && database.EventsAfter(2, 0).empty() &&
              database.HubToken(1).empty());
}

TEST(Database, ACommitThatFailsWritesNothing) {
  const Scratch scratch;
  Database database(scratch / "db");
  core::Rows rows = JobWithHistory(1);
  *rows.jobs[0].add_checkpoints() = rows.jobs[0].checkpoints(0);
  rows.jobs.insert(rows.jobs.begin(), JobWithHistory(2).jobs[0]);
  EXPECT_THAT(ErrorOf([&] { database.Commit(rows); }, ErrorKind::kSystem), HasSubstr("UNIQUE"));
  EXPECT_TRUE(database.Load().jobs.empty());
}

TEST(Schema, TheFirstReleasesDatabaseGetsOwnersAndSecrets) {
  const Scratch scratch;
  {
    Sqlite old(scratch / "db");
    Migrate(old, scratch / "db", Migrations().first(1));
    old.Run("INSERT INTO jobs VALUES (7, 'old', 'PENDING', ?)",
            {Sqlite::Bytes{v1::Job().SerializeAsString()}});
  }
  Database database(scratch / "db");
  core::Rows rows;
  rows.owners.emplace_back().set_name("ann");
  rows.secrets[7] = {{"KEY", "value"}};
  database.Commit(rows);
  EXPECT_EQ(database.Load().jobs.at(0).id(), 7);
  EXPECT_EQ(database.Load().owners.at(0).name(), "ann");
  EXPECT_EQ(database.SecretsOf(7), rows.secrets[7]);
}

TEST(Schema, AnOlderDatabaseIsCopiedThenMigratedAndANewerOneIsRefused) {
  const Scratch scratch;
  Database(scratch / "db").Commit(JobWithHistory(1));
  const auto current = std::ssize(Migrations());
  std::vector<std::string_view> next(Migrations().begin(), Migrations().end());
  next.emplace_back("ALTER TABLE jobs ADD COLUMN priority; no such statement");
  Sqlite sqlite(scratch / "db");
  EXPECT_THAT(ErrorOf([&] { Migrate(sqlite, scratch / "db", next); }, ErrorKind::kSystem),
              HasSubstr("syntax"));
  EXPECT_EQ(sqlite.Integer("PRAGMA user_version"), current);

  next.back() = "ALTER TABLE jobs ADD COLUMN priority";
  Migrate(sqlite, scratch / "db", next);
  EXPECT_EQ(Database(scratch / std::format("db.v{}", current)).Load().jobs.size(), 1);
  EXPECT_THAT(ErrorOf([&] { Database(scratch / "db").Load(); }, ErrorKind::kRefused),
              HasSubstr("upgrade it"));
}

}  // namespace
}  // namespace muster

#include "coordinator/store/schema.h"

#include <array>

#include "common/base/error.h"

namespace muster {

std::span<const std::string_view> Migrations() {
  // Each `record` is a message of proto/cluster.proto or proto/job.proto, and is what Muster reads.
  // The other columns are keys, or copies for people with an SQL prompt.
  static constexpr std::array<std::string_view, 2> kScripts = {R"sql(
    CREATE TABLE jobs (
      id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, state TEXT NOT NULL,
      record BLOB NOT NULL);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, state TEXT NOT NULL, record BLOB NOT NULL);
    CREATE TABLE checkpoints (
      job INTEGER NOT NULL, step INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (job, step));
    CREATE TABLE metrics (
      job INTEGER NOT NULL, step INTEGER NOT NULL, loss REAL, record BLOB NOT NULL,
      PRIMARY KEY (job, step)) WITHOUT ROWID;
    CREATE TABLE events (
      id INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL, kind TEXT NOT NULL,
      record BLOB NOT NULL);
    CREATE INDEX events_by_job ON events (job, id);
    CREATE TABLE logs (
      id INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL, rank INTEGER NOT NULL,
      record BLOB NOT NULL);
    CREATE INDEX logs_by_job ON logs (job, id);
    CREATE TABLE hub_tokens (job INTEGER PRIMARY KEY, token TEXT NOT NULL);
  )sql",
                                                               R"sql(
    CREATE TABLE owners (name TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE private_variables (
      job INTEGER NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (job, name));
  )sql"};
  return kScripts;
}

void Migrate(Sqlite& database, const fs::path& path, std::span<const std::string_view> migrations) {
  const int64_t version = database.Integer("PRAGMA user_version");
  const int64_t latest = std::ssize(migrations);
  if (version == latest) return;
  if (version > latest || version < 0) {
    Fail(ErrorKind::kRefused,
         "{} has schema version {}, and this muster-coordinator knows up to {}; upgrade it",
         path.string(), version, latest);
  }
  if (version > 0) {
    const std::string copy = std::format("{}.v{}", path.string(), version);
    fs::remove(copy);
    database.Run("VACUUM INTO ?", {copy});
    fs::permissions(copy, fs::perms::owner_read | fs::perms::owner_write);
  }
  database.Transaction([&] {
    for (const std::string_view script : migrations.subspan(version))
      database.Script(std::string(script));
    database.Script(std::format("PRAGMA user_version = {}", latest));
  });
}

}  // namespace muster

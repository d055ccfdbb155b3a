#include "coordinator/store/sqlite.h"

#include <sqlite3.h>

#include "common/base/error.h"

namespace muster {
namespace {

int Bind(sqlite3_stmt* statement, int index, const Sqlite::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value))
    return sqlite3_bind_int64(statement, index, *integer);
  if (const auto* real = std::get_if<double>(&value))
    return sqlite3_bind_double(statement, index, *real);
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, index, text->empty() ? "" : text->data(), text->size(),
                               nullptr, SQLITE_UTF8);
  }
  const std::string& bytes = std::get<Sqlite::Bytes>(value).value;
  return sqlite3_bind_blob64(statement, index, bytes.data(), bytes.size(), nullptr);
}

}  // namespace

int64_t Sqlite::Row::Integer(int column) const { return sqlite3_column_int64(statement_, column); }

std::string_view Sqlite::Row::Text(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

Sqlite::Sqlite(const fs::path& path) : path_(path), connection_(nullptr, sqlite3_close_v2) {
  sqlite3* connection = nullptr;
  const int code = sqlite3_open(path.c_str(), &connection);
  connection_.reset(connection);
  Require(code);
  // Someone may be looking at the file with the sqlite3 shell.
  sqlite3_busy_timeout(connection, 10'000);
}

void Sqlite::Script(const std::string& sql) {
  Require(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

void Sqlite::Run(const std::string& sql, std::initializer_list<Value> values,
                 const std::function<void(const Row&)>& visit) {
  std::shared_ptr<sqlite3_stmt>& cached = statements_[sql];
  if (!cached) {
    sqlite3_stmt* compiled = nullptr;
    Require(sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &compiled, nullptr));
    cached.reset(compiled, sqlite3_finalize);
  }
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement(cached.get(),
                                                                        sqlite3_reset);
  int index = 0;
  for (const Value& value : values) Require(Bind(statement.get(), ++index, value));
  int code = SQLITE_OK;
  while ((code = sqlite3_step(statement.get())) == SQLITE_ROW) {
    if (visit) visit(Row(statement.get()));
  }
  if (code != SQLITE_DONE) Require(code);
}

int64_t Sqlite::Integer(const std::string& sql) {
  int64_t value = 0;
  Run(sql, {}, [&](const Row& row) { value = row.Integer(0); });
  return value;
}

void Sqlite::Transaction(const std::function<void()>& body) {
  Run("BEGIN IMMEDIATE");
  try {
    body();
    Run("COMMIT");
  } catch (...) {
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Sqlite::RequireSound() {
  std::string verdict;
  Run("PRAGMA quick_check(1)", {}, [&](const Row& row) { verdict = row.Text(0); });
  if (verdict != "ok")
    Fail(ErrorKind::kDamaged, "{}: {}", path_.string(), verdict.substr(verdict.rfind('\n') + 1));
}

void Sqlite::LeaveAsFound() {
  Require(sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr));
}

bool Sqlite::HasMoved() {
  int moved = 0;
  sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_HAS_MOVED, &moved);
  return moved != 0;
}

void Sqlite::CopyTo(Sqlite& target, const Exclusively& exclusively) {
  sqlite3_backup* backup = nullptr;
  int code = SQLITE_OK;
  const auto step = [&] {
    if (backup == nullptr)
      backup = sqlite3_backup_init(target.connection_.get(), "main", connection_.get(), "main");
    code = backup == nullptr ? SQLITE_NOMEM : sqlite3_backup_step(backup, 256);
  };
  while (exclusively(step) && code == SQLITE_OK) {
  }
  exclusively([&] { sqlite3_backup_finish(backup); });
  if (code != SQLITE_DONE)
    Fail(ErrorKind::kSystem, "can't copy {}: {}", path_.string(),
         code == SQLITE_OK ? "stopped" : sqlite3_errstr(code));
}

void Sqlite::Require(int code) const {
  if (code == SQLITE_OK) return;
  Fail(code == SQLITE_CORRUPT || code == SQLITE_NOTADB ? ErrorKind::kDamaged : ErrorKind::kSystem,
       "{}: {}", path_.string(), sqlite3_errmsg(connection_.get()));
}

}  // namespace muster

#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "common/os/files.h"

struct sqlite3;
struct sqlite3_stmt;

namespace muster {

// One connection, for one thread at a time. Failures throw kSystem, or kDamaged for a bad file.
class Sqlite {
 public:
  struct Bytes {
    std::string value;
  };
  using Value = std::variant<int64_t, double, std::string_view, Bytes>;

  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    int64_t Integer(int column) const;
    // Text or bytes; valid until the next row.
    std::string_view Text(int column) const;

   private:
    sqlite3_stmt* statement_;
  };

  explicit Sqlite(const fs::path& path);

  // Several statements, with no parameters.
  void Script(const std::string& sql);
  // One statement, compiled once. Values only ever reach SQL as parameters.
  void Run(const std::string& sql, std::initializer_list<Value> values = {},
           const std::function<void(const Row&)>& visit = nullptr);
  // The first column of the first row, or 0.
  int64_t Integer(const std::string& sql);
  // Rolls back if `body` throws.
  void Transaction(const std::function<void()>& body);
  // Throws kDamaged unless SQLite's own check of the file passes.
  void RequireSound();
  // Keeps the log from being written into the file when this connection closes.
  void LeaveAsFound();
  // Whether the path has ceased to name the file that is open.
  bool HasMoved();

  // Runs its argument while no other thread uses this connection. Returns false to give up.
  using Exclusively = std::function<bool(const std::function<void()>&)>;
  // Copies a few pages at a time, and ends with the database as it is by then.
  void CopyTo(Sqlite& target, const Exclusively& exclusively);

 private:
  void Require(int code) const;

  fs::path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
  std::map<std::string, std::shared_ptr<sqlite3_stmt>> statements_;
};

}  // namespace muster

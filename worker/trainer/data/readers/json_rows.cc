// Finds the rows in JSON: one on each line, in arrays, or turned into columns as pandas writes
// them.
#include <algorithm>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/data_files.h"
#include "worker/trainer/data/readers/json_values.h"
#include "worker/trainer/data/readers/rows.h"

namespace muster {
namespace {

// An object that isn't in an array may be a whole table, which can't be read a row at a time.
constexpr size_t kMaxWholeTableBytes = size_t{512} << 20;

Json AsColumns(Json row) {
  if (row.is_object()) return row;
  if (row.is_string()) return {{"text", row}};
  if (!row.is_array()) FailInvalid("expected a {{...}} object; found {}", Quoted(row.dump()));
  if (!row.empty() && row[0].is_object()) return {{"messages", row}};
  Json columns = Json::object();
  if (row.size() > 1000)
    FailInvalid("expected a {{...}} object; found a list of {} values", row.size());
  for (size_t i = 0; i < row.size(); ++i) columns[std::to_string(i + 1)] = row[i];
  return columns;
}

// A damaged line spoils only itself this way, so it is tried first. One of the first lines must be
// a whole value, and not all there is.
bool HasRowOnEachLine(std::string_view ahead) {
  if (const size_t size = SizeOfFirstValue(ahead); size > 0 && ahead.find('\n') < size)
    return false;
  const bool array = ahead.starts_with('[');
  for (int lines = 0; lines < (array ? 1 : 3) && !ahead.empty(); ++lines) {
    const size_t end = std::min(ahead.find('\n'), ahead.size());
    const std::string_view line = Trim(ahead.substr(0, end));
    if (lines == 0 && (line == "{" || line.ends_with('['))) return false;
    ahead = Trim(ahead.substr(end));
    if (line.starts_with(array ? '[' : '{') && SizeOfFirstValue(line) == line.size() &&
        (lines > 0 || !ahead.empty()))
      return true;
  }
  return false;
}

bool IsWrapperKey(std::string_view key) {
  return std::ranges::count(std::array{"data", "rows", "examples", "records", "items"}, key) > 0;
}

bool HoldsObjects(const Json& value) {
  return value.is_array() && !value.empty() && value[0].is_object();
}

bool HoldsTurns(const Json& value) {
  return HoldsObjects(value) && std::ranges::any_of(KeysOf(value[0]), [](const std::string& name) {
           return Lower(name) == "role" || Lower(name) == "from" || Lower(name) == "speaker";
         });
}

bool HoldsRows(const Json& value) { return HoldsObjects(value) && !HoldsTurns(value); }

// With `keyed`, each column maps the rows' numbers to its values. Otherwise it lists them.
bool IsByColumn(const Json& table, bool keyed) {
  const auto suits = [&](const Json& column) {
    if (column.empty() || column.size() != table.front().size()) return false;
    if (keyed) return column.is_object() && ParseCount(column.begin().key()).has_value();
    return column.is_array() && (!column[0].is_object() || HoldsRows(column));
  };
  // A lone list of texts is as likely to be one conversation.
  return std::ranges::all_of(table, suits) &&
         (keyed || table.size() > 1 || table.contains("text") || table.front()[0].is_array() ||
          table.contains("translation"));
}

std::vector<Json> Transpose(Json table) {
  std::vector<JsonMembers> rows(table.front().size());
  for (const auto& [name, column] : table.items()) {
    auto row = rows.begin();
    for (Json& value : column) (row++)->emplace_back(name, std::move(value));
  }
  std::vector<Json> objects;
  objects.reserve(rows.size());
  for (JsonMembers& row : rows) objects.push_back(ObjectOf(std::move(row)));
  return objects;
}

// The rows of an object that is a whole table. Nothing if it is itself a row.
std::optional<std::vector<Json>> RowsOfTable(Json& table, const RowOptions& options) {
  if (!table.is_object() || table.empty()) return std::nullopt;
  if (table.contains("columns") && table.contains("data") && table["columns"].is_array() &&
      table["data"].is_array()) {
    std::vector<Json> rows;
    for (const Json& values : table["data"]) {
      JsonMembers row;
      for (size_t i = 0; values.is_array() && i < std::min(values.size(), table["columns"].size());
           ++i) {
        const Json& name = table["columns"][i];
        row.emplace_back(name.is_string() ? name.get<std::string>() : std::to_string(i + 1),
                         values[i]);
      }
      rows.push_back(ObjectOf(std::move(row)));
    }
    return rows;
  }
  if (IsByColumn(table, /*keyed=*/true)) return Transpose(std::move(table));
  const bool is_known =
      std::ranges::any_of(table, HoldsTurns) || options.knows_columns(KeysOf(table));
  if (!is_known && std::ranges::count_if(table, HoldsRows) == 1)
    return std::move(std::ranges::find_if(table, HoldsRows)->get_ref<Json::array_t&>());
  // {"train": [...], "test": [...]} has no columns, whatever its lists' lengths.
  if (!is_known && std::ranges::all_of(table, HoldsRows)) return std::nullopt;
  if (IsByColumn(table, /*keyed=*/false)) return Transpose(std::move(table));
  if (is_known || table.size() < 2 || !std::ranges::all_of(table, &Json::is_object))
    return std::nullopt;
  std::vector<Json> rows;  // Each is under its id.
  for (Json& row : table) rows.push_back(std::move(row));
  return rows;
}

// Walks values that may span lines. It steps into the arrays that hold rows, so that no such array
// is ever in memory, and the library parses all the rest.
class JsonWalk {
 public:
  JsonWalk(const NamedPath& file, TextReader& reader, const RowOptions& options,
           const RowSink& sink)
      : file_(file), reader_(reader), options_(options), sink_(sink) {}

  // Files that were joined have several arrays or objects.
  void Run() {
    for (char next = Next(); next != 0; next = Next()) {
      const bool wrapped = next == '{';
      if (!EnterArray()) {
        TakeLoneValue();
        continue;
      }
      while (NextInside() != ']') {
        const int64_t line = reader_.line_number();
        Json row = Value(kMaxRowBytes);
        sink_.Try(line, [&] { return AsColumns(std::move(row)); });
      }
      reader_.Skip(1);
      if (!wrapped) continue;
      if (options_.data.FirstRules()) return;
      while (NextInside() != '}') Value(kMaxWholeTableBytes);
      reader_.Skip(1);
    }
  }

 private:
  // The first character after any separators, or 0 at the end.
  char Next() {
    for (std::string_view ahead = reader_.Peek(3); !ahead.empty(); ahead = reader_.Peek(3)) {
      const size_t next = ahead.starts_with("\uFEFF") ? 3 : ahead.find_first_not_of(" \t\r\n,:");
      if (next == 0) return ahead[0] == '\0' ? '?' : ahead[0];
      reader_.Skip(std::min(next, ahead.size()));
    }
    return 0;
  }

  char NextInside() {
    if (const char next = Next(); next != 0) return next;
    FailInvalid(
        "{}:{}: the file ends inside its array; it was cut short, or a quote or bracket isn't "
        "closed",
        file_.name, reader_.line_number());
  }

  // Steps into an array that is the whole value, or the first member of {"data": [...]}.
  bool EnterArray() {
    const std::string_view ahead = reader_.Peek(200).substr(0, 200);
    const size_t bracket = ahead.find('[');
    std::string before(ahead.substr(0, bracket));
    std::erase_if(before,
                  [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
    const bool wraps = before.size() > 4 && before.starts_with("{\"") && before.ends_with("\":") &&
                       IsWrapperKey(before.substr(2, before.size() - 4));
    if (bracket == ahead.npos || (!before.empty() && !wraps)) return false;
    reader_.Skip(bracket + 1);
    return true;
  }

  // Nothing tells where a broken value ends, so no row after it could be trusted.
  Json Value(size_t most_bytes) {
    const int64_t line = reader_.line_number();
    try {
      return ReadJsonValue(reader_, most_bytes);
    } catch (const Error& error) {
      if (std::string_view(error.what()).starts_with(file_.name)) throw;
      FailInvalid("{}:{}: {}", file_.name, line, error.what());
    }
  }

  void TakeLoneValue() {
    const int64_t line = reader_.line_number();
    Json value =
        Value(FormatExtension(file_.name) == ".jsonl" ? kMaxRowBytes : kMaxWholeTableBytes);
    std::optional<std::vector<Json>> rows = RowsOfTable(value, options_);
    if (!rows) {
      if (value.dump(-1, ' ', false, Json::error_handler_t::ignore).size() > kMaxRowBytes)
        reader_.FailTooLong(line);
      sink_.Try(line, [&] { return AsColumns(std::move(value)); });
      return;
    }
    // Such a table is often all on one line, so its rows go by their numbers.
    for (Json& row : *rows) sink_.Try(++rows_, [&] { return AsColumns(std::move(row)); });
  }

  const NamedPath& file_;
  TextReader& reader_;
  const RowOptions& options_;
  const RowSink& sink_;
  int64_t rows_ = 0;
};

// Files that were joined may have a whole array of rows on each line.
bool WrapsRows(std::string_view line, const RowOptions& options) {
  const size_t size = SizeOfFirstValue(line);
  try {
    const Json value = ParseRowJson(line.substr(0, size));
    if (value.is_object())
      return !value.empty() && IsWrapperKey(value.begin().key()) && HoldsRows(value.front()) &&
             std::ranges::none_of(value, HoldsTurns) && !options.knows_columns(KeysOf(value));
    return HoldsRows(value);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void ReadJsonRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  TextReader reader(file, options.data.encoding);
  const std::string_view start = Trim(reader.Peek());
  if (!HasRowOnEachLine(start) || WrapsRows(start, options)) {
    sink.form.description = "JSON";
    JsonWalk(file, reader, options, sink).Run();
    return;
  }
  sink.form.description = "JSON Lines";
  for (std::string line; reader.ReadLine(line);) {
    if (!Trim(line).empty())
      sink.Try(reader.line_number() - 1, [&] { return AsColumns(ParseRowJson(line)); });
  }
}

}  // namespace muster

// JSON Lines, a JSON array, and objects that span lines.
#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/data/readers/rows.h"
#include "worker/trainer/data/readers/text_reader.h"

namespace muster {
namespace {

// Follows strings and brackets, which is enough to find where a value ends.
struct JsonScanner {
  int64_t depth = 0;
  bool in_string = false;
  bool escaped = false;

  void Step(char letter) {
    if (in_string) {
      in_string = escaped || letter != '"';
      escaped = !escaped && letter == '\\';
    } else if (letter == '"') {
      in_string = true;
    } else if (letter == '{' || letter == '[') {
      ++depth;
    } else if (letter == '}' || letter == ']') {
      --depth;
    }
  }
  bool outside() const { return depth <= 0 && !in_string; }
};

// Python writes NaN for a missing value, though JSON has no such word.
std::string WithNulls(std::string_view text) {
  std::string mended;
  JsonScanner scanner;
  for (size_t i = 0; i < text.size(); ++i) {
    scanner.Step(text[i]);
    if (!scanner.in_string && text.substr(i).starts_with("NaN")) {
      mended += "null";
      i += 2;
    } else {
      mended += text[i];
    }
  }
  return mended;
}

Json ParseRow(std::string_view text) {
  RequireUtf8(text);
  try {
    return text.find("NaN") == text.npos ? ParseJson(text, "") : ParseJson(WithNulls(text), "");
  } catch (const Error& error) {
    FailInvalid("{}", std::string_view(error.what()).substr(2));
  }
}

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

// True if the text starts with a valid value that goes on past its first line.
bool StartsAcrossLines(std::string_view text) {
  JsonScanner scanner;
  for (size_t i = 0; i < text.size(); ++i) {
    scanner.Step(text[i]);
    if (scanner.outside())
      return text.find('\n') < i && Json::accept(WithNulls(text.substr(0, i + 1)));
  }
  return false;
}

// A damaged line spoils only itself this way, so it is tried first. One of the first lines must be
// a whole value that has no indent, and that isn't all there is.
bool HasRowOnEachLine(TextReader& reader) {
  std::string_view ahead = Trim(reader.Peek());
  if (StartsAcrossLines(ahead)) return false;
  const bool array = ahead.starts_with('[');
  for (int lines = 0; lines < (array ? 1 : 3) && !ahead.empty(); ++lines) {
    const size_t end = std::min(ahead.find('\n'), ahead.size());
    const std::string_view line = Trim(ahead.substr(0, end));
    JsonScanner scanner;
    for (const char letter : line) scanner.Step(letter);
    const bool whole = line.size() > 1 && scanner.outside() &&
                       line.starts_with(array ? '[' : '{') && !line.ends_with(',');
    if (lines == 0 && (line == "{" || line.ends_with('['))) return false;
    ahead = Trim(ahead.substr(end));
    if (whole && (lines > 0 || !ahead.empty())) return true;
  }
  return false;
}

// Leaves the reader inside the array that holds the rows, and returns true, if there is one: the
// whole file, or the first member of {"data": [...]}.
bool EnterArray(TextReader& reader) {
  const std::string_view ahead = reader.Peek();
  const size_t bracket = ahead.find('[');
  if (bracket == ahead.npos) return false;
  std::string before(ahead.substr(0, bracket));
  std::erase_if(before,
                [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
  const auto wraps = [&](const char* key) { return before == std::format("{{\"{}\":", key); };
  if (!before.empty() &&
      std::ranges::none_of(std::array{"data", "rows", "examples", "records", "items"}, wraps))
    return false;
  reader.Skip(bracket + 1);
  return true;
}

// Returns the first character after the separators, or 0 at the end.
char SkipSeparators(TextReader& reader) {
  for (std::string_view ahead = reader.Peek(); !ahead.empty(); ahead = reader.Peek()) {
    const size_t next = ahead.find_first_not_of(" \t\r\n,");
    reader.Skip(std::min(next, ahead.size()));
    if (next != ahead.npos) return ahead[next] == '\0' ? '?' : ahead[next];
  }
  return 0;
}

std::string ReadValue(TextReader& reader) {
  const int64_t line = reader.line_number();
  std::string text;
  JsonScanner scanner;
  for (bool done = false; !done;) {
    const std::string_view ahead = reader.Peek();
    size_t length = 0;
    done = ahead.empty();
    while (!done && length < ahead.size()) {
      const char letter = ahead[length];
      // A bare word or number ends before what follows it.
      if (scanner.outside() && text.size() + length > 0 &&
          (letter == ',' || letter == ']' || letter == '\n')) {
        done = true;
        break;
      }
      scanner.Step(letter);
      ++length;
      done = scanner.outside() && (letter == '}' || letter == ']' || letter == '"');
    }
    text += ahead.substr(0, length);
    reader.Skip(length);
    if (text.size() > kMaxRowBytes) reader.FailTooLong(line);
  }
  return text;
}

}  // namespace

void ReadJsonRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  TextReader reader(file, options.encoding);
  const auto take = [&](std::string_view text, int64_t line) {
    sink.Try(std::format("{}:{}", file.name, line), [&] { return AsColumns(ParseRow(text)); });
  };
  if (HasRowOnEachLine(reader)) {
    for (std::string line; reader.ReadLine(line);) {
      if (!Trim(line).empty()) take(line, reader.line_number() - 1);
    }
    return;
  }
  SkipSeparators(reader);
  const bool wrapped = reader.Peek().starts_with('{');
  bool in_array = EnterArray(reader);
  for (char next = SkipSeparators(reader); next != 0; next = SkipSeparators(reader)) {
    if (in_array && next == ']') {
      if (wrapped) return;
      reader.Skip(1);
      in_array = SkipSeparators(reader) == '[' && EnterArray(reader);  // Files that were joined.
      continue;
    }
    const int64_t line = reader.line_number();
    take(ReadValue(reader), line);
  }
  if (in_array) {
    FailInvalid(
        "{}:{}: the file ends inside its array; it was cut short, or a quote or bracket isn't "
        "closed",
        file.name, reader.line_number());
  }
}

}  // namespace muster

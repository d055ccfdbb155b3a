#include "worker/trainer/data/readers/table_columns.h"

#include <unicode/locid.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/language_codes.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {
namespace {

constexpr size_t kSampleRecords = 200;
constexpr size_t kMaxTitleRecords = 20;
constexpr size_t kMaxColumns = 4096;

size_t FilledCells(const TableRecord& record) {
  return record.cells.size() - std::ranges::count(record.cells, "");
}

// A word or two with no sentence's punctuation, and not a number.
bool LooksLikeName(const std::string& cell) {
  if (cell.size() > 40 || std::ranges::count(cell, ' ') > 1) return false;
  bool has_letter = false;
  for (size_t next = 0; next < cell.size();) {
    const int32_t code = NextCharacter(cell, next);
    if (code < 0 || u_hasBinaryProperty(code, UCHAR_TERMINAL_PUNCTUATION) != 0) return false;
    has_letter |= u_isalpha(code) != 0;
  }
  return has_letter || cell.empty();
}

bool HasOnlyNames(const TableRecord& record) {
  return std::ranges::all_of(record.cells, LooksLikeName);
}

// Whether the first record alone has only names.
bool StandsOut(std::span<const TableRecord> records) {
  return records.size() > 10 && HasOnlyNames(records[0]) &&
         std::ranges::count_if(records, HasOnlyNames) == 1;
}

// The first rules knew fewer names than IsLanguage does.
bool WasLanguageName(const std::string& cell) {
  const std::string name = Lower(cell);
  for (const char* const* code = icu::Locale::getISOLanguages(); *code != nullptr; ++code) {
    const icu::Locale locale(*code);
    icu::UnicodeString english;
    std::string text;
    locale.getDisplayLanguage(icu::Locale::getEnglish(), english).toUTF8String(text);
    if (name == *code || name == locale.getISO3Language() || name == Lower(text)) return true;
  }
  return cell.empty();
}

// In a list of words no row stands out, but one such word may still give a header away.
bool HintsAtHeader(const TableRecord& record) {
  static const std::set<std::string> kWords = {"original", "translation", "source", "target",
                                               "word",     "term",        "gloss",  "text"};
  return HasOnlyNames(record) && std::ranges::any_of(record.cells, [](const std::string& cell) {
           return kWords.contains(Lower(cell)) || (cell.size() > 3 && IsLanguage(cell));
         });
}

bool HasOnlyNumbers(std::span<const TableRecord> records, size_t column) {
  return !records.empty() && std::ranges::all_of(records, [&](const TableRecord& each) {
    return column >= each.cells.size() || ParseCount(each.cells[column]).has_value();
  });
}

// What pandas writes above columns that have no names: 0, 1 and so on.
bool CountsColumns(std::span<const TableRecord> records) {
  std::span<const std::string> cells = records[0].cells;
  if (!cells.empty() && cells[0].empty()) cells = cells.subspan(1);
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i)) return false;
  }
  return cells.size() > 1 && records.size() > 1 &&
         !HasOnlyNumbers(records.subspan(1), records[0].cells.size() - 1);
}

bool LooksLikeHeader(std::span<const TableRecord> records, const RowOptions& options) {
  const std::vector<std::string>& cells = records[0].cells;
  if (FilledCells(records[0]) > 2) {
    // Tatoeba's test sets start every row with its two languages.
    const bool repeats = records.size() > 1 && !cells[0].empty() && IsLanguage(cells[0]) &&
                         !options.data.FirstRules() && !records[1].cells.empty() &&
                         records[1].cells[0] == cells[0];
    return !repeats && std::ranges::count_if(cells, LooksLikeName) * 3 > std::ssize(cells) * 2;
  }
  if (options.data.FirstRules() && std::ranges::all_of(cells, WasLanguageName)) return true;
  // Two columns are usable with no names, so there the first row must also stand out from the rest.
  const auto is_one_word = [](const std::string& cell) { return cell.find(' ') == cell.npos; };
  return !options.expects_no_header && StandsOut(records) &&
         std::ranges::all_of(cells, is_one_word);
}

struct TableColumns {
  std::vector<std::string> names;   // Empty for a column that is never used.
  std::vector<std::string> header;  // As written; empty if there is none.
  int64_t first_line = 0;
  bool doubtful = false;  // It has no header, though its first row could be one.
  bool numbered = false;  // It has no header, and the first of its two columns could be ids.
};

TableColumns FindColumns(const TableSample& sample, const RowOptions& options) {
  std::span<const TableRecord> records = sample.records;
  size_t first = sample.known_header.value_or(0);
  if (!sample.known_header) {
    const auto is_title = [&](const TableRecord& record) {
      return record.problem.empty() && sample.width > 1 &&
             (FilledCells(record) < 2 || record.cells.size() < sample.width);
    };
    first = std::ranges::find_if_not(records, is_title) - records.begin();
    if (first == records.size() || first > kMaxTitleRecords) first = 0;
  }
  records = records.subspan(first);
  const bool first_rules = options.data.FirstRules();
  const bool counts = !first_rules && !options.data.header && CountsColumns(records);
  const bool has_header =
      records[0].problem.empty() && options.data.header.value_or(counts || sample.known_header ||
                                                                 LooksLikeHeader(records, options));
  TableColumns columns{.first_line = records[0].line};
  if (has_header) columns.header = records[0].cells;
  columns.doubtful = !has_header && !options.data.header &&
                     (StandsOut(records) || (sample.width > 1 && HintsAtHeader(records[0])));
  columns.numbered = !has_header && sample.width == 2 && records.size() > 2 &&
                     HasOnlyNumbers(records, 0) && !HasOnlyNumbers(records, 1);
  int used = 0;
  std::set<std::string> taken;
  for (size_t i = 0; i < (has_header ? columns.header.size() : sample.width); ++i) {
    const bool filled = std::ranges::any_of(records, [&](const TableRecord& each) {
      return i < each.cells.size() && !each.cells[i].empty();
    });
    std::string name = filled ? std::to_string(++used) : "";
    if (has_header && !counts && !columns.header[i].empty()) name = Printable(columns.header[i]);
    if (has_header && !first_rules && i == 0 && columns.header[0].empty() &&
        HasOnlyNumbers(records.subspan(1), 0)) {
      name = "Unnamed: 0";  // As pandas calls its index when it reads it back.
      used = 0;
    }
    if (!name.empty() && !taken.insert(Lower(name)).second) name += std::format(" ({})", i + 1);
    columns.names.push_back(name);
  }
  return columns;
}

Json RowOf(const TableRecord& record, const TableColumns& columns) {
  if (!record.problem.empty()) FailInvalid("{}", record.problem);
  JsonMembers row;
  for (size_t i = 0; i < record.cells.size(); ++i) {
    if (i < columns.names.size() && !columns.names[i].empty()) {
      row.emplace_back(columns.names[i], record.cells[i]);
    } else if (!record.cells[i].empty()) {
      FailInvalid(
          "the row has {}, and the table has no column {}; put quotes round text that holds the "
          "delimiter",
          Count(std::ssize(record.cells), "cell"), i + 1);
    }
  }
  return ObjectOf(std::move(row));
}

}  // namespace

TableSample::TableSample(const RecordSource& next, const RowOptions& options) {
  std::map<size_t, int> widths;
  size_t bytes = 0;
  for (TableRecord record;
       records.size() < kSampleRecords && bytes < kMaxRowBytes && next(record);) {
    if (record.cells.size() > kMaxColumns) record.problem = "too wide";
    if (!record.problem.empty()) record.cells.clear();
    for (const std::string& cell : record.cells) bytes += cell.size();
    ++widths[record.cells.size()];
    records.push_back(record);
  }
  if (records.empty()) return;
  const auto [commonest, count] = *std::ranges::max_element(
      widths, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); });
  const size_t titles =
      std::ranges::find(records, commonest,
                        [](const TableRecord& each) { return each.cells.size(); }) -
      records.begin();
  width = commonest;
  agreement = count / static_cast<double>(records.size() - std::min<size_t>(titles, 3));
  // A title may have as many cells as a row, but rows that come before a header are no title.
  const size_t reach = options.data.FirstRules() ? kMaxTitleRecords : 3;
  size_t full = 0;
  for (size_t i = 0; i < std::min(records.size(), kMaxTitleRecords) && full < reach; ++i) {
    // In a list of words, two short ones may be languages' codes by chance.
    const bool among_words =
        full > 0 && !options.data.FirstRules() && HasOnlyNames(records[i - 1]) &&
        std::ranges::all_of(
            records[i].cells,
            [](const std::string& cell) { return cell.size() <= 3 && IsLanguage(cell); }) &&
        (i + 1 == records.size() || HasOnlyNames(records[i + 1]));
    if (options.data.header != false && !known_header && !among_words &&
        options.knows_columns(records[i].cells)) {
      known_header = i;
      title_is_like_a_row = full > 0;
    }
    if (FilledCells(records[i]) >= std::max<size_t>(width, 2)) ++full;
  }
}

void TakeRecords(const NamedPath& file, const TableSample& sample, const RecordSource& next,
                 const RowOptions& options, const RowSink& sink) {
  if (sample.records.empty()) return;
  const TableColumns columns = FindColumns(sample, options);
  FileForm& form = sink.form;
  form.header = columns.header;
  form.is_table = true;
  for (std::string& name : form.header) name = Printable(name);
  form.description += columns.header.empty() ? " with no header" : " with a header";
  if (columns.first_line > sample.records[0].line)
    form.description += std::format(", under a title that ends before line {}", columns.first_line);
  if (columns.doubtful) {
    form.warnings.push_back(std::format(
        "{}:{} is taken for an example, though it may be a header; set data.header to say which",
        file.name, columns.first_line));
  }
  if (columns.numbered && options.data.source.empty() && options.data.text.empty()) {
    form.warnings.push_back(
        std::format("the first column of {} has only numbers, and is taken for the input. If those "
                    "are ids, set "
                    "data.text or data.source to \"{{2}}\"; if not, set data.source to \"{{1}}\" "
                    "and data.target to \"{{2}}\"",
                    file.name));
  }
  for (TableRecord record; next(record);) {
    // Files that were joined repeat their header.
    if (record.line < columns.first_line ||
        (record.problem.empty() && record.cells == columns.header))
      continue;
    sink.Try(record.line, [&] { return RowOf(record, columns); });
  }
}

}  // namespace muster

// Finds a table's delimiter, quoting and header from its contents.
#include <spdlog/spdlog.h>
#include <unicode/locid.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/text.h"
#include "common/job/data_files.h"
#include "worker/trainer/data/readers/rows.h"
#include "worker/trainer/data/readers/table_reader.h"

namespace muster {
namespace {

constexpr size_t kSampleRecords = 200;
constexpr size_t kMaxTitleRecords = 20;
constexpr size_t kMaxColumns = 4096;

struct TableSample {
  TableDialect dialect;
  std::vector<TableRecord> records;
  size_t width = 0;      // The commonest number of cells.
  double agreement = 0;  // The share of records that have it, from the first that does.
  std::optional<size_t> known_header;
};

size_t FilledCells(const TableRecord& record) {
  return record.cells.size() - std::ranges::count(record.cells, "");
}

// Some TSV files quote as spreadsheets do, and others not at all. One stray quote settles it.
bool IsQuotedThroughout(const NamedPath& file, const RowOptions& options, size_t most_records) {
  TableReader reader(file, options.encoding, {'\t'});
  for (TableRecord record; most_records-- > 0 && reader.Next(record);) {
    if (record.stray_quote) return false;
  }
  return true;
}

TableSample Sample(const NamedPath& file, const RowOptions& options, TableDialect dialect) {
  TableSample sample{dialect};
  TableReader reader(file, options.encoding, dialect);
  std::map<size_t, int> widths;
  size_t bytes = 0;
  for (TableRecord record;
       sample.records.size() < kSampleRecords && bytes < kMaxRowBytes && reader.Next(record);) {
    if (record.cells.size() > kMaxColumns) record.problem = "too wide";
    if (!record.problem.empty()) record.cells.clear();
    for (const std::string& cell : record.cells) bytes += cell.size();
    ++widths[record.cells.size()];
    if (!sample.known_header && sample.records.size() < kMaxTitleRecords &&
        options.header != false && options.knows_columns(record.cells))
      sample.known_header = sample.records.size();
    sample.records.push_back(record);
  }
  if (sample.records.empty()) return sample;
  const auto [width, count] = *std::ranges::max_element(
      widths, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); });
  const size_t titles =
      std::ranges::find(sample.records, width,
                        [](const TableRecord& each) { return each.cells.size(); }) -
      sample.records.begin();
  sample.width = width;
  sample.agreement =
      count / static_cast<double>(sample.records.size() - std::min<size_t>(titles, 3));
  return sample;
}

std::optional<TableSample> BestSample(const NamedPath& file, const RowOptions& options) {
  const std::string extension = FormatExtension(file.name);
  const bool named_as_table = extension == ".csv" || extension == ".tsv" || extension == ".tab" ||
                              options.header.has_value();
  std::optional<TableSample> best;
  std::tuple<bool, double> best_merit;
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    const bool quoting = delimiter != '\t' || IsQuotedThroughout(file, options, kSampleRecords);
    TableSample sample = Sample(file, options, {delimiter, quoting});
    const bool known = sample.known_header && sample.records[*sample.known_header].cells.size() > 1;
    // Prose is full of commas, so they make a table only in a file that says it is one.
    const double needed = named_as_table ? 0.5 : delimiter == '\t' ? 0.9 : 2;
    if (!known && (sample.width < 2 || sample.agreement < needed)) continue;
    const std::tuple merit(known,
                           sample.agreement + (delimiter == '\t' && extension == ".tsv" ? 1 : 0));
    if (best && merit <= best_merit) continue;
    best = std::move(sample);
    best_merit = merit;
  }
  if (!best && named_as_table) {  // One column, so no delimiter splits it.
    best = Sample(file, options, {'\n', extension != ".tsv"});
  }
  if (best && best->dialect.delimiter == '\t' && best->dialect.quoting &&
      !IsQuotedThroughout(file, options, SIZE_MAX))
    best = Sample(file, options, {'\t', false});
  return best;
}

bool IsLanguageName(const std::string& cell) {
  const std::string name = Lower(cell);
  for (const char* const* code = icu::Locale::getISOLanguages(); *code != nullptr; ++code) {
    const icu::Locale locale(*code);
    icu::UnicodeString english;
    std::string text;
    locale.getDisplayLanguage(icu::Locale::getEnglish(), english).toUTF8String(text);
    if (name == *code || name == locale.getISO3Language() || name == Lower(text)) return true;
  }
  return false;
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

bool LooksLikeHeader(std::span<const TableRecord> records) {
  const std::vector<std::string>& cells = records[0].cells;
  if (FilledCells(records[0]) > 2)
    return std::ranges::count_if(cells, LooksLikeName) * 3 > std::ssize(cells) * 2;
  // Two columns are usable with no names, so there the first row must also stand out from the rest.
  if (!std::ranges::all_of(cells, LooksLikeName)) return false;
  if (std::ranges::all_of(
          cells, [](const std::string& cell) { return cell.empty() || IsLanguageName(cell); }))
    return true;
  const auto like_it = std::ranges::count_if(records, [](const TableRecord& each) {
    return std::ranges::all_of(each.cells, LooksLikeName);
  });
  const auto is_one_word = [](const std::string& cell) { return cell.find(' ') == cell.npos; };
  return like_it == 1 && records.size() > 10 && std::ranges::all_of(cells, is_one_word);
}

struct TableColumns {
  std::vector<std::string> names;   // Empty for a column that is never used.
  std::vector<std::string> header;  // As written; empty if there is none.
  int64_t first_line = 0;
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
  const bool has_header =
      records[0].problem.empty() &&
      (options.header ? *options.header : sample.known_header || LooksLikeHeader(records));
  TableColumns columns{.first_line = records[0].line};
  if (has_header) columns.header = records[0].cells;
  int used = 0;
  std::set<std::string> taken;
  for (size_t i = 0; i < (has_header ? columns.header.size() : sample.width); ++i) {
    const bool filled = std::ranges::any_of(records, [&](const TableRecord& each) {
      return i < each.cells.size() && !each.cells[i].empty();
    });
    std::string name = filled ? std::to_string(++used) : "";
    if (has_header && !columns.header[i].empty()) name = Printable(columns.header[i]);
    if (!name.empty() && !taken.insert(Lower(name)).second) name += std::format(" ({})", i + 1);
    columns.names.push_back(name);
  }
  return columns;
}

Json RowOf(const TableRecord& record, const TableColumns& columns) {
  if (!record.problem.empty()) FailInvalid("{}", record.problem);
  JsonMembers row;
  for (size_t i = 0; i < record.cells.size(); ++i) {
    RequireUtf8(record.cells[i]);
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

bool ReadTableRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  const std::optional<TableSample> sample = BestSample(file, options);
  if (!sample) return false;
  if (sample->records.empty()) return true;
  const TableColumns columns = FindColumns(*sample, options);
  if (columns.first_line > sample->records[0].line)
    spdlog::info("{}: taking what is above line {} for a title", file.name, columns.first_line);
  TableReader reader(file, options.encoding, sample->dialect);
  for (TableRecord record; reader.Next(record);) {
    // Files that were joined repeat their header.
    if (record.line < columns.first_line || record.cells == columns.header) continue;
    sink.Try(std::format("{}:{}", file.name, record.line), [&] { return RowOf(record, columns); });
  }
  return true;
}

}  // namespace muster

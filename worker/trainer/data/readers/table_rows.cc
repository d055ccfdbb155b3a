// Finds a table's delimiter and quoting from its contents.
#include <algorithm>

#include "common/base/units.h"
#include "common/job/data_files.h"
#include "worker/trainer/data/readers/table_columns.h"

namespace muster {
namespace {

struct Candidate {
  TableDialect dialect;
  TableSample sample;
};

RecordSource RecordsOf(const NamedPath& file, const RowOptions& options, TableDialect dialect) {
  return std::bind_front(&TableReader::Next,
                         std::make_shared<TableReader>(file, options.data.encoding, dialect));
}

// Some TSV files quote as spreadsheets do, and in others a quote is only text. One stray quote
// settles it. With none, the quotes must be there for a reason: a cell needs them, or all text has
// them, or just the cells with a comma do, as Excel writes.
bool QuotesCells(const NamedPath& file, const RowOptions& options, size_t most_records) {
  const RecordSource next = RecordsOf(file, options, {'\t'});
  bool needed = options.data.FirstRules();
  bool always = true;
  bool for_commas = true;
  for (TableRecord record; most_records-- > 0 && next(record);) {
    if (record.stray_quote) return false;
    for (size_t i = 0; i < record.cells.size(); ++i) {
      const std::string& cell = record.cells[i];
      needed |= record.quoted[i] && (cell.empty() || cell.find_first_of("\t\n\"") != cell.npos);
      always &= record.quoted[i] || cell.empty() || cell == "NA" || ParseNumber(cell);
      for_commas &= record.quoted[i] == (cell.find(',') != cell.npos);
    }
  }
  return needed || always || for_commas;
}

Candidate Try(const NamedPath& file, const RowOptions& options, char delimiter, size_t records) {
  const bool is_tsv = delimiter == '\t';
  const std::optional<bool> given = options.data.quotes;
  const TableDialect dialect{delimiter,
                             given ? *given : !is_tsv || QuotesCells(file, options, records)};
  return {dialect, TableSample(RecordsOf(file, options, dialect), options)};
}

// Prose is full of commas, so they make a table only in a file that says it is one.
bool IsTable(const Candidate& candidate, bool named_as_table, const RowOptions& options) {
  const TableSample& sample = candidate.sample;
  const bool is_tsv = candidate.dialect.delimiter == '\t';
  const bool regular = sample.width > 1 && sample.agreement >= (named_as_table ? 0.5 : 0.9);
  const size_t names = sample.known_header ? sample.records[*sample.known_header].cells.size() : 0;
  if (named_as_table || options.data.FirstRules())
    return names > 1 || (regular && (named_as_table || is_tsv));
  if (names > 1 && (is_tsv || !sample.title_is_like_a_row)) return regular && names == sample.width;
  return regular && is_tsv && !options.wants_documents;
}

std::optional<Candidate> BestCandidate(const NamedPath& file, const RowOptions& options) {
  const ReadingSettings& data = options.data;
  if (data.delimiter) return Try(file, options, *data.delimiter, SIZE_MAX);
  const std::string extension = FormatExtension(file.name);
  const bool named_as_table = extension == ".csv" || extension == ".tsv" || extension == ".tab" ||
                              data.header || data.format == DataFormat::kTable;
  std::optional<Candidate> best;
  std::tuple<bool, double, bool> best_merit;
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    if (TextReader(file, data.encoding).Peek().find(delimiter) == std::string_view::npos &&
        !named_as_table)
      continue;
    Candidate candidate = Try(file, options, delimiter, 200);
    if (!IsTable(candidate, named_as_table, options)) continue;
    const TableSample& sample = candidate.sample;
    const std::tuple merit(
        sample.known_header && sample.records[*sample.known_header].cells.size() > 1,
        sample.agreement + (delimiter == '\t' && extension == ".tsv" ? 1 : 0),
        // Of two that fit equally, one may have had to take the first row for a title.
        !data.FirstRules() && sample.records[0].cells.size() == sample.width);
    if (best && merit <= best_merit) continue;
    best = std::move(candidate);
    best_merit = merit;
  }
  if (best) return best->dialect.delimiter == '\t' ? Try(file, options, '\t', SIZE_MAX) : best;
  if (!named_as_table) return std::nullopt;
  const TableDialect one_column{TableDialect::kNoDelimiter,
                                data.quotes.value_or(extension != ".tsv")};
  return Candidate{one_column, TableSample(RecordsOf(file, options, one_column), options)};
}

std::string NameOfDialect(const Candidate& table) {
  const auto [delimiter, quoting] = table.dialect;
  const std::string name = delimiter == '\t'  ? "TSV"
                           : delimiter == ',' ? "CSV"
                           : delimiter == TableDialect::kNoDelimiter
                               ? "a table of one column"
                               : std::format("a table split at \"{}\"", delimiter);
  const bool has_quotes = std::ranges::any_of(table.sample.records, &TableRecord::stray_quote);
  return !quoting && has_quotes ? name + " whose quotation marks are text," : name;
}

}  // namespace

bool ReadTableRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  const std::optional<Candidate> table = BestCandidate(file, options);
  if (!table) return false;
  sink.form.description = NameOfDialect(*table);
  TakeRecords(file, table->sample, RecordsOf(file, options, table->dialect), options, sink);
  return true;
}

}  // namespace muster

#pragma once

#include <string>
#include <vector>

#include "worker/trainer/data/readers/text_reader.h"

namespace muster {

struct TableDialect {
  static constexpr char kNoDelimiter = '\x1f';

  char delimiter = ',';
  bool quoting = true;  // Otherwise a quote is a character like any other.
};

struct TableRecord {
  std::vector<std::string> cells;  // Unquoted ones lose the spaces around them.
  int64_t line = 0;
  std::string problem;       // If there is one, the record is only its first line.
  std::vector<bool> quoted;  // For each cell.
  bool stray_quote = false;  // It has a quote that no spreadsheet would have written.

  bool IsBlank() const;
};

// CSV and its kin. Arrow splits the records. It passes over a misplaced quote, which would change
// the text in silence, so this checks that the cells account for every byte.
class TableReader {
 public:
  TableReader(const NamedPath& file, const std::string& encoding, TableDialect dialect)
      : reader_(file, encoding), dialect_(dialect) {}

  // Passes over blank records.
  bool Next(TableRecord& record);

 private:
  // Returns how much of `text` the record takes, or 0 if it goes on past that.
  size_t Parse(std::string text, TableRecord& record);

  TextReader reader_;
  TableDialect dialect_;
  std::vector<CsvCell> cells_;
  size_t bytes_parsed_ = 0;  // For this record, and for all that had a problem.
};

}  // namespace muster

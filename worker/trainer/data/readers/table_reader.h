#pragma once

#include <deque>
#include <string>
#include <vector>

#include "worker/trainer/data/readers/text_reader.h"

namespace muster {

struct TableDialect {
  char delimiter = ',';
  bool quoting = true;  // Otherwise a quote is a character like any other.
};

struct TableRecord {
  std::vector<std::string> cells;  // Unquoted ones lose the spaces around them.
  int64_t line = 0;
  std::string problem;       // If there is one, the record is only its first line.
  bool stray_quote = false;  // It has a quote that no spreadsheet would have written.
};

// CSV and its kin. Arrow's reader would do, but that it gives no line numbers.
class TableReader {
 public:
  TableReader(const NamedPath& file, const std::string& encoding, TableDialect dialect)
      : reader_(file, encoding), dialect_(dialect) {}

  // Passes over records whose cells are all empty.
  bool Next(TableRecord& record);

 private:
  bool NextLine(std::string& line);
  void Parse(TableRecord& record);
  // From just after the opening quote to just after the closing one. False if there is none.
  bool ReadQuoted(std::string_view& rest, std::string& cell);

  TextReader reader_;
  TableDialect dialect_;
  std::deque<std::string> lines_;       // The current record's.
  std::deque<std::string> given_back_;  // Read as part of a record that proved broken.
};

}  // namespace muster

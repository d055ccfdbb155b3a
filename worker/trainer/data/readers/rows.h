// Data files of any format, as rows of named columns.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/os/files.h"

namespace muster {

// One file, or two whose lines answer each other.
struct DataSource {
  NamedPath file;
  std::optional<NamedPath> targets;
  std::string language;  // What sets the targets' name apart from the others' of the same source.
  bool one_of_many = false;
};

std::vector<DataSource> SourcesOf(std::span<const NamedPath> files);

struct RowOptions {
  std::string encoding;
  std::optional<bool> header;  // Absent if the contents are to tell.
  // Whether these are the names of columns that the caller can use.
  std::function<bool(const std::vector<std::string>&)> knows_columns;
};

// `where` is such as "train.csv:7".
struct RowSink {
  // The row is an object. Columns with no names are "1", "2" and so on; plain text's is "text".
  std::function<void(const Json& row, const std::string& where)> take;
  std::function<void(const std::string& cause, const std::string& where)> refuse;

  // Takes the row that `make` returns, or refuses it if that throws kInvalid.
  void Try(const std::string& where, const std::function<Json()>& make) const;
};

// The contents decide the format, with the name as a hint. Throws kInvalid for a fault that isn't
// one row's, and for a row past a limit.
void ReadRows(const DataSource& source, const RowOptions& options, const RowSink& sink);

// The formats' own readers.
void ReadJsonRows(const NamedPath& file, const RowOptions& options, const RowSink& sink);
// Reads nothing, and returns false, if a file that isn't named as a table doesn't look like one.
bool ReadTableRows(const NamedPath& file, const RowOptions& options, const RowSink& sink);

}  // namespace muster

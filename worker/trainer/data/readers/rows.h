// Data files of any format, as rows of named columns.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/job/settings.h"
#include "common/os/files.h"

namespace muster {

// One file, or several whose lines answer each other.
struct DataSource {
  NamedPath file;
  std::vector<NamedPath> targets;  // More than one are several references.
  // What sets the two sides' names apart, which is often their languages.
  std::string from, to;
  bool one_of_many = false;  // The same file is also the source of another language.
  std::string identity;      // The files' names and hashes.
};

using Header = std::vector<std::string>;

struct RowOptions {
  const ReadingSettings& data;
  // Whether these are the names of columns that the caller can use.
  std::function<bool(const Header&)> knows_columns;
  bool wants_documents = false;
  bool keeps_blank_lines = false;
  bool expects_no_header = false;  // As the job's first table has none.
};

// How a file turned out to be arranged.
struct FileForm {
  std::string description;  // Such as "CSV with a header".
  bool is_table = false;
  Header header;
  std::vector<std::string> warnings;
};

// `line` counts from 1. In a format that has no lines it counts rows.
struct RowSink {
  // The row is an object, whose text may not be UTF-8. Columns with no names are "1", "2" and so
  // on, and plain text's is "text".
  std::function<void(Json row, int64_t line)> take;
  std::function<void(const std::string& cause, int64_t line)> refuse;
  FileForm& form;  // A reader fills it in before its first row.

  // Takes the row that `make` returns, or refuses it if that throws kInvalid.
  void Try(int64_t line, const std::function<Json()>& make) const;
};

// Such as "train.csv:7".
std::string PlaceIn(const DataSource& source, const FileForm& form, int64_t line);

// data.format decides the format, or else the name, or else the contents. Throws kInvalid for a
// fault that isn't one row's, and for a row past a limit.
void ReadRows(const DataSource& source, const RowOptions& options, const RowSink& sink);

// The formats' own readers.
void ReadJsonRows(const NamedPath& file, const RowOptions& options, const RowSink& sink);
// Reads nothing, and returns false, if a file that isn't named as a table doesn't look like one.
bool ReadTableRows(const NamedPath& file, const RowOptions& options, const RowSink& sink);
void ReadWorkbookRows(const NamedPath& file, const RowOptions& options, const RowSink& sink);
void ReadTmxRows(const NamedPath& file, const RowOptions& options, const RowSink& sink);

}  // namespace muster

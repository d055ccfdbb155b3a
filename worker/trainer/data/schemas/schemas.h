// The well-known arrangements of columns.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "worker/trainer/data/schemas/dialogue.h"

namespace muster {

struct Schema {
  std::string name;
  // Fills in the turns, and any prefix, languages or group that the schema implies.
  std::function<std::vector<Dialogue>(const Json& row)> read;
  std::vector<std::string> columns;  // All that it may read.
  std::string meaning;               // For a sentence on how the file is read.
};

// From a file's first row. Throws kInvalid, with the columns and the keys that name them, if none
// fits. The settings must outlive it.
Schema ChooseSchema(const Json& row, const DataSource& source, const ReadingSettings& data,
                    const RowUse& use);

// True if a table's row of these cells must be its header.
bool NamesASchema(const Header& cells, const ReadingSettings& data, const RowUse& use);

}  // namespace muster

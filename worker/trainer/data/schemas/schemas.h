// The well-known arrangements of columns.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "worker/trainer/data/schemas/dialogue.h"

namespace muster {

struct Schema {
  std::string name;
  // Fills in the turns, and any prefix, language or group that the schema implies.
  std::function<std::vector<Dialogue>(const Json& row)> read;
  std::string prefix;  // The template of that prefix.
};

// From a file's first row. Throws kInvalid, with the columns and a template to try, if none fits.
Schema ChooseSchema(const Json& row, const DataSource& source, const ReadingSettings& data,
                    RowUse use);

// True if a table's row of these cells must be its header.
bool NamesASchema(const std::vector<std::string>& cells, const ReadingSettings& data, RowUse use);

}  // namespace muster

// What a table's first records say of its title, its header and its columns, whatever its format.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "worker/trainer/data/readers/rows.h"
#include "worker/trainer/data/readers/table_reader.h"

namespace muster {

// Gives the next record that isn't blank, or returns false.
using RecordSource = std::function<bool(TableRecord&)>;

struct TableSample {
  TableSample(const RecordSource& next, const RowOptions& options);

  std::vector<TableRecord> records;
  size_t width = 0;      // The commonest number of cells.
  double agreement = 0;  // The share of records that have it, from the first that does.
  std::optional<size_t> known_header;  // The place of a record that names columns of some use.
  bool title_is_like_a_row = false;    // A record above that one fills the table.
};

// Reads the table again from its start. The sink's form must have the format's name.
void TakeRecords(const NamedPath& file, const TableSample& sample, const RecordSource& next,
                 const RowOptions& options, const RowSink& sink);

}  // namespace muster

// TensorBoard's event files.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/base/json.h"
#include "common/os/files.h"

namespace muster {

// A folder holds one run, so the name needs no time or host.
inline constexpr const char* kTensorBoardFile = "events.out.tfevents.muster";

// What a file starts with.
std::string TensorBoardHeader();
// One row of MetricsToJson, with a chart for each of its numbers.
std::string TensorBoardRecord(const Json& row);

// Follows an event file that another program is writing.
class TensorBoardReader {
 public:
  struct Scalars {
    int64_t step = 0;
    double time = 0;                       // In Unix seconds.
    std::map<std::string, double> values;  // By tag; empty for an event of any other kind.
  };

  explicit TensorBoardReader(const fs::path& path);
  // Nothing at the end of what has been written so far, and for good once the framing is damaged.
  std::optional<Scalars> Next();

 private:
  std::string ReadAt(uint64_t offset, size_t size) const;

  File file_;
  uint64_t position_ = 0;
};

}  // namespace muster

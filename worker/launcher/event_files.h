#pragma once

#include <map>
#include <vector>

#include "common/records/tensorboard.h"
#include "proto/job.pb.h"

namespace muster {

bool IsEventFile(const fs::path& name);

// Turns the scalars that a command writes for TensorBoard into its metrics.
class EventFiles {
 public:
  // It does nothing for a file that it follows already.
  void Follow(const fs::path& path);
  // What has been added, one row for each step, in order. At most `most_events` of each file.
  std::vector<v1::StepMetrics> Read(size_t most_events);

 private:
  std::map<fs::path, TensorBoardReader> readers_;
};

}  // namespace muster

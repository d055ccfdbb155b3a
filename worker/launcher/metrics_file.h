#pragma once

#include <string>
#include <vector>

#include "common/base/waiting.h"
#include "common/os/files.h"
#include "proto/job.pb.h"

namespace muster {

// Gives a command's rows the time that passed between their arrivals.
class StepTimer {
 public:
  // train_seconds becomes each row's own time, not yet a sum.
  void Time(std::vector<v1::StepMetrics>& rows);

 private:
  int64_t last_step_ = 0;
  Clock::time_point last_row_ = Clock::now();
};

// Follows the file to which a command appends a JSON object for each step.
class MetricsFile {
 public:
  struct News {
    std::vector<v1::StepMetrics> rows;
    int64_t total_steps = 0;  // If a line gave it.
    std::string complaint;    // About a line that was passed over.
    bool more = false;        // The file goes on past what was read.
  };

  explicit MetricsFile(const fs::path& path);
  // Some of the whole lines that have been added. Once the program has `ended`, the last line
  // needs no line break.
  News Read(bool ended);

 private:
  static void Take(std::string_view line, News& news);

  File file_;
  uint64_t position_ = 0;
  std::string partial_;
};

}  // namespace muster

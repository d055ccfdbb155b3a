#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <string>

#include "common/base/waiting.h"
#include "proto/job.pb.h"

namespace muster {

// One line of progress on stderr: redrawn in place on a terminal, and printed every few seconds
// anywhere else.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { Finish(); }

  void Show(const std::string& text);
  // Shows nothing for a file so small that it takes no time.
  void ShowTransfer(const std::string& verb, const v1::File& file, uint64_t done);
  // Prints a line that stays, above the progress.
  void Print(const std::string& line);
  // Leaves the latest progress standing.
  void Finish();

 private:
  void Draw();

  bool terminal_;
  std::string text_;
  std::string drawn_;
  Clock::time_point next_draw_;
};

// Turns steps into a bar with the loss, tokens a second and the time left.
class TrainingProgress {
 public:
  void Add(const v1::StepMetrics& row);
  std::string Describe(int64_t total_steps) const;

 private:
  std::deque<v1::StepMetrics> recent_;
};

// "model.safetensors 45% of 308 MB".
std::string DescribeTransfer(const std::string& name, uint64_t done, uint64_t total);

}  // namespace muster

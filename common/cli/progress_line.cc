#include "common/cli/progress_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <format>
#include <iostream>

#include "common/base/unicode.h"
#include "common/base/units.h"
#include "common/os/files.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kEraseLine = "\r\033[K";

// A line that wraps can't be redrawn.
std::string FitTerminal(const std::string& text) {
  winsize size{};
  const int width =
      ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  int columns = 0;
  const auto end = std::ranges::find_if(text, [&](unsigned char byte) {
    return byte == '\n' || ((byte & 0xc0) != 0x80 && ++columns >= width);
  });
  return {text.begin(), end};
}

}  // namespace

ProgressLine::ProgressLine() : terminal_(isatty(STDERR_FILENO) != 0 && GetEnv("TERM") != "dumb") {}

void ProgressLine::Show(const std::string& text) {
  text_ = OneLine(text);
  if (Clock::now() >= next_draw_) Draw();
}

void ProgressLine::ShowTransfer(const std::string& verb, const v1::File& file, uint64_t done) {
  if (file.blob().size() > 20'000'000)
    Show(verb + " " + DescribeTransfer(file.name(), done, file.blob().size()));
}

void ProgressLine::Print(const std::string& line) {
  std::cerr << std::format("{}{}\n", terminal_ ? kEraseLine : "", OneLine(line));
  if (!terminal_) return;
  drawn_.clear();
  Draw();
}

void ProgressLine::Finish() {
  Draw();
  if (terminal_ && !drawn_.empty()) std::cerr << '\n';
  text_.clear();
  drawn_.clear();
}

void ProgressLine::Draw() {
  if (text_ == drawn_) return;
  if (terminal_) {
    std::cerr << std::format("{}{}", kEraseLine, FitTerminal(text_));
  } else if (!text_.empty()) {
    std::cerr << text_ + "\n";
  }
  drawn_ = text_;
  next_draw_ = Clock::now() + (terminal_ ? 100ms : 5000ms);
}

void TrainingProgress::Add(const v1::StepMetrics& row) {
  if (!recent_.empty() && recent_.back().step() == row.step()) return;
  recent_.push_back(row);
  if (recent_.size() > 20) recent_.pop_front();
}

std::string TrainingProgress::Describe(int64_t total_steps) const {
  if (recent_.empty() || total_steps <= 0) return "";
  double seconds = 1e-9;
  double tokens = 0;
  for (const v1::StepMetrics& row : recent_) {
    seconds += row.step_seconds();
    tokens += static_cast<double>(row.tokens());
  }
  const int64_t step = std::min(recent_.back().step(), total_steps);
  constexpr int64_t kWidth = 20;
  const auto left = Seconds(seconds / static_cast<double>(recent_.size())) * (total_steps - step);
  return std::format("[{:-<{}}] {}/{}  loss {:.4f}  {:.0f} tokens/s  {} left",
                     std::string(step * kWidth / total_steps, '#'), kWidth, step, total_steps,
                     recent_.back().loss(), tokens / seconds, FormatDuration(left));
}

std::string DescribeTransfer(const std::string& name, uint64_t done, uint64_t total) {
  return std::format("{} {}% of {}", name, total == 0 ? 100 : done * 100 / total,
                     FormatBytes(total));
}

}  // namespace muster

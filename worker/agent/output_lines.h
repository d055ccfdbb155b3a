#pragma once

#include <deque>
#include <functional>
#include <string>

#include "common/base/waiting.h"
#include "worker/agent/secrets.h"

namespace muster {

// Cuts a process's output into lines of the log: printable, of bounded length, and with no secret.
// What a progress bar draws over is left out, as on a terminal.
class OutputLines {
 public:
  // It gets the text and the two flags.
  using Sink = std::function<void(v1::LogLine)>;

  OutputLines(SecretFilter filter, Sink sink)
      : filter_(std::move(filter)), sink_(std::move(sink)) {}

  void Add(std::string_view bytes);
  // Call it often. Now and then it shows how far a bar has got.
  void ShowBar(Clock::time_point now);
  // For when the process has ended.
  void Flush() { EndLine(); }
  // The last few hundred, oldest first.
  const std::deque<std::string>& tail() const { return tail_; }

 private:
  void AddToEscape(char letter);
  void Return();
  void EndLine();
  void Emit(const std::string& text, bool unfinished);

  const SecretFilter filter_;
  const Sink sink_;
  std::string line_;
  std::string drawn_;      // What the line held before the last carriage return.
  std::string last_seen_;  // What it held at the last call of ShowBar.
  std::string escape_;     // A terminal's control sequence, so far.
  std::string shown_;      // The unfinished line that the log ends with, if it does.
  bool is_bar_ = false;
  int lines_up_ = 0;  // Nested bars move the cursor up, and come down again by line feeds.
  Clock::time_point next_showing_;
  std::deque<std::string> tail_;
};

}  // namespace muster

#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

// The worker's own PATH.
std::string SearchPath();

// A command's process, and all that it starts. Whichever group or session they move to, they stay
// our descendants, and become the worker's to kill if we die.
class UserProgram {
 public:
  // Call it first, on the main thread.
  static void PrepareParent();

  // Throws UnfitMachine if this machine has no such program.
  UserProgram(std::vector<std::string> words, const fs::path& folder,
              const std::map<std::string, std::string>& variables);

  // Its wait status, once it has ended.
  std::optional<int> Poll();
  // Sends SIGTERM to them all. True if they ended in time, and the last that outlived the signal
  // by its own orderly choice.
  bool Terminate(std::chrono::seconds patience);

 private:
  pid_t pid_ = 0;
  std::optional<int> status_;
  bool orderly_ = false;  // The last descendant to end chose to, and was content.
  bool all_ended_ = false;
};

}  // namespace muster

#pragma once

#include <functional>
#include <set>
#include <string>

#include "common/job/settings.h"
#include "common/os/files.h"
#include "worker/launcher/variables.h"

namespace muster {

// What a command's `setup` makes on one worker. It runs in a folder that outlasts the job, since an
// environment has its own path built in. That folder is named by the text and the files that it
// reads.
class Setup {
 public:
  // `root` holds the worker's folders of this kind, and `working` is the job's own, as it was sent.
  Setup(const ProgramSettings& program, const fs::path& root, const fs::path& working);

  // Runs it, unless it has been run here before. Returns its wait status.
  int Make(Variables variables);
  // Makes what it made appear in a working folder, as links. The job gets a copy of any name that
  // it `writes`, so that it can't change what later jobs get.
  void LinkInto(const fs::path& working, const std::function<bool(const fs::path&)>& writes) const;
  bool IsOwnLink(const fs::path& path) const;
  // Names the folder, and puts the environments in it first on PATH.
  void AddTo(Variables& variables) const;

 private:
  void RemoveUnused() const;

  const std::string text_;
  const fs::path working_;
  const std::set<std::string> files_;
  const fs::path folder_;
  File in_use_;  // Its shared lock keeps the folder from being removed.
};

}  // namespace muster

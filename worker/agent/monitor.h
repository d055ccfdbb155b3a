#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/os/files.h"
#include "proto/cluster.pb.h"

namespace muster {

// Reads the machine's health every second, on a thread of its own, so that a driver or a disk that
// hangs doesn't stop the heartbeats. Thread-safe.
class Monitor {
 public:
  // `cards` is as for ReadGpus, by slot. Takes the first readings itself.
  Monitor(const fs::path& state_folder, const std::vector<std::string>& cards);

  v1::Health Latest() const;

 private:
  struct Readings;
  std::shared_ptr<Readings> readings_;
};

}  // namespace muster

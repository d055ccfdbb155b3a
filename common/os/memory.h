// The memory that this process can really have: the machine's, or its control group's if that is
// less, as under Slurm, systemd or a container.
#pragma once

#include <cstdint>

#include "common/os/files.h"

namespace muster {

struct MemoryReading {
  uint64_t bytes = 0;
  uint64_t free_bytes = 0;  // What could be had without swapping.
  uint64_t swap_bytes = 0;
  int64_t kills = 0;  // Of this control group's processes, for lack of memory, so far.
};

// `root` is where proc/ and sys/ are found.
MemoryReading ReadMemory(const fs::path& root = "/");

}  // namespace muster

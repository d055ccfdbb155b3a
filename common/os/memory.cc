#include "common/os/memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>

#include "common/base/text.h"

namespace muster {
namespace {

// The names that one version of control groups gives its files and keys.
struct CgroupNames {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* cache;
  const char* events;
};
constexpr CgroupNames kVersion1 = {"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                   "memory.usage_in_bytes", "total_", "memory.oom_control"};
constexpr CgroupNames kVersion2 = {"sys/fs/cgroup", "memory.max", "memory.current", "",
                                   "memory.events"};

// For files with a key and a number at the start of each line.
std::map<std::string, uint64_t> ReadCounters(const fs::path& path) {
  std::map<std::string, uint64_t> counters;
  std::ifstream file(path);
  std::string key;
  for (uint64_t value = 0; file >> key >> value; file.ignore(std::numeric_limits<int>::max(), '\n'))
    counters[key] = value;
  return counters;
}

// Nothing for "max", or if there is no such file.
std::optional<uint64_t> ReadBytes(const fs::path& path) {
  uint64_t bytes = 0;
  return std::ifstream(path) >> bytes ? std::optional(bytes) : std::nullopt;
}

// Each group above ours limits us too. In a container only the top of the path may be visible.
void ApplyLimits(const fs::path& root, const CgroupNames& names, const fs::path& own,
                 MemoryReading& memory) {
  std::optional<uint64_t> kills;
  for (fs::path group = own;; group = group.parent_path()) {
    const fs::path folder = root / names.mount / group;
    if (auto events = ReadCounters(folder / names.events); !kills && events.contains("oom_kill"))
      kills = events["oom_kill"];
    if (const auto limit = ReadBytes(folder / names.limit); limit && *limit < memory.bytes) {
      auto counters = ReadCounters(folder / "memory.stat");
      const std::string prefix = names.cache;
      const uint64_t cached = counters[prefix + "active_file"] + counters[prefix + "inactive_file"];
      const uint64_t usage = ReadBytes(folder / names.usage).value_or(0);
      memory.bytes = *limit;
      memory.free_bytes =
          std::min(memory.free_bytes, *limit - std::min(*limit, usage - std::min(usage, cached)));
    }
    if (group.empty()) break;
  }
  if (kills) memory.kills = static_cast<int64_t>(*kills);
}

}  // namespace

MemoryReading ReadMemory(const fs::path& root) {
  auto kibibytes = ReadCounters(root / "proc/meminfo");
  MemoryReading memory{kibibytes["MemTotal:"] << 10, kibibytes["MemAvailable:"] << 10,
                       kibibytes["SwapTotal:"] << 10};
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is "ID:CONTROLLERS:PATH", and version 2 names no controllers.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (controllers.empty() || std::ranges::count(Split(controllers, ","), "memory") > 0)
      ApplyLimits(root, controllers.empty() ? kVersion2 : kVersion1, fs::path(path).relative_path(),
                  memory);
  }
  return memory;
}

}  // namespace muster

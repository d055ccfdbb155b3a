#include "common/os/memory.h"

#include "tests/unit/testing.h"

namespace muster {
namespace {

constexpr const char* kMemoryInfo =
    "MemTotal:  8000 kB\nMemAvailable:  6000 kB\nHugePages_Total:  0\nSwapTotal:  10 kB\n";

TEST(Memory, IsTheMachinesWhereNoGroupLimitsIt) {
  const Scratch root;
  root.Write("proc/meminfo", kMemoryInfo);
  root.Write("proc/self/cgroup", "0::/user.slice\n");
  root.Write("sys/fs/cgroup/user.slice/memory.max", "max\n");
  const MemoryReading memory = ReadMemory(root / "");
  EXPECT_EQ(std::tuple(memory.bytes, memory.free_bytes, memory.swap_bytes),
            std::tuple(8'192'000, 6'144'000, 10'240));
}

TEST(Memory, IsThatOfTheTightestGroupAboveUsLessWhatItCannotReclaim) {
  const Scratch root;
  root.Write("proc/meminfo", kMemoryInfo);
  root.Write("proc/self/cgroup", "0::/job/step\n");
  root.Write("sys/fs/cgroup/job/step/memory.max", "max\n");
  root.Write("sys/fs/cgroup/job/step/memory.events", "oom 3\noom_kill 2\n");
  root.Write("sys/fs/cgroup/job/memory.max", "1000\n");
  root.Write("sys/fs/cgroup/job/memory.current", "900\n");
  root.Write("sys/fs/cgroup/job/memory.stat", "anon 600\nactive_file 100\ninactive_file 200\n");
  const MemoryReading memory = ReadMemory(root / "");
  EXPECT_EQ(std::tuple(memory.bytes, memory.free_bytes, memory.kills), std::tuple(1000, 400, 2));
}

TEST(Memory, ReadsTheFirstVersionOfGroupsFromInsideAContainer) {
  const Scratch root;
  root.Write("proc/meminfo", kMemoryInfo);
  root.Write("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  root.Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "500\n");
  root.Write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n");
  const MemoryReading memory = ReadMemory(root / "");
  EXPECT_EQ(std::tuple(memory.bytes, memory.free_bytes), std::tuple(1000, 700));
}

}  // namespace
}  // namespace muster

#include "worker/agent/monitor.h"

#include <unistd.h>

#include <fstream>
#include <thread>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "common/os/memory.h"
#include "worker/agent/nvml.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

struct CpuTicks {
  double all = 0;
  double idle = 0;
};

CpuTicks ReadCpuTicks() {
  std::ifstream file("/proc/stat");
  std::string label;
  file >> label;
  CpuTicks ticks;
  // user, nice, system, idle, iowait, irq, softirq, steal
  double count = 0;
  for (int column = 0; column < 8 && file >> count; ++column) {
    ticks.all += count;
    if (column == 3 || column == 4) ticks.idle += count;
  }
  return ticks;
}

// The blobs are a cache, so a folder that someone has cleared away is simply made again.
void ReadBlobFolder(const fs::path& folder, v1::Health& health) {
  std::error_code error;
  fs::create_directory(folder, error);
  if (!error && access(folder.c_str(), R_OK | W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error)
    health.set_problem(
        Printable(std::format("its folder {} can't be written ({}); fix that, or remove it",
                              folder.string(), error.message())));
}

void ReadDisk(const fs::path& folder, v1::Health& health) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error) {
    health.set_problem(Printable(
        std::format("its folder {} can't be read: {}", folder.string(), error.message())));
    return;
  }
  health.set_disk_bytes(space.capacity);
  health.set_free_disk_bytes(space.available);
  const uint64_t least = std::min<uint64_t>(1'000'000'000, space.capacity / 20);
  if (space.available < least)
    health.set_problem(
        Printable(std::format("its disk has under {} free; make room for {}, or lower --cache-size",
                              FormatBytes(least), folder.string())));
}

}  // namespace

struct Monitor::Readings {
  void Take(const fs::path& folder, const std::vector<std::string>& cards) {
    v1::Health fresh;
    const CpuTicks before = std::exchange(ticks, ReadCpuTicks());
    fresh.set_cpu_percent(100 *
                          (1 - (ticks.idle - before.idle) / std::max(ticks.all - before.all, 1.0)));
    const MemoryReading memory = ReadMemory();
    fresh.set_memory_bytes(memory.bytes);
    fresh.set_free_memory_bytes(memory.free_bytes);
    ReadBlobFolder(folder / "blobs", fresh);
    ReadDisk(folder, fresh);
    ReadGpus(cards, fresh);
    const std::scoped_lock lock(mutex);
    health = fresh;
    taken = Clock::now();
  }

  CpuTicks ticks;
  std::mutex mutex;  // Guards the fields below.
  v1::Health health;
  Clock::time_point taken;
};

Monitor::Monitor(const fs::path& state_folder, const std::vector<std::string>& cards)
    : readings_(std::make_shared<Readings>()) {
  readings_->Take(state_folder, cards);
  // Detached, since it may never come back from the driver.
  std::thread([weak = std::weak_ptr(readings_), state_folder, cards] {
    for (;;) {
      std::this_thread::sleep_for(1s);
      const auto readings = weak.lock();
      if (!readings) return;
      readings->Take(state_folder, cards);
    }
  }).detach();
}

v1::Health Monitor::Latest() const {
  const std::scoped_lock lock(readings_->mutex);
  v1::Health health = readings_->health;
  if (Clock::now() - readings_->taken > 1min)
    health.set_problem("its GPU driver or its disk has stopped answering; see dmesg");
  health.set_time(UnixMilliseconds());
  return health;
}

}  // namespace muster

#include "worker/agent/spare_trainer.h"

#include <spdlog/spdlog.h>

#include <cstring>

#include "common/os/process.h"

namespace muster {
namespace {

// Starting the next one at once would slow the rank that has just taken the last.
constexpr std::chrono::seconds kSpareDelay{3};

}  // namespace

SpareTrainer::SpareTrainer(fs::path program)
    : program_(std::move(program)), thread_(std::bind_front(&SpareTrainer::Replenish, this)) {}

TrainerProcess::Started SpareTrainer::Take() {
  const std::scoped_lock lock(mutex_);
  taken_ = Clock::now();
  std::optional<TrainerProcess::Started> spare = std::exchange(spare_, std::nullopt);
  std::error_code error;
  const bool sound = spare && fs::last_write_time(program_, error) == built_ &&
                     std::strchr("RSD", InspectProcess(spare->pid()).state) != nullptr;
  return sound ? std::move(*spare) : TrainerProcess::Started(program_);
}

void SpareTrainer::Replenish(const std::stop_token& stop) {
  while (SleepFor(std::chrono::milliseconds(500), stop)) {
    const std::scoped_lock lock(mutex_);
    if (spare_ || Clock::now() - taken_ < kSpareDelay) continue;
    try {
      built_ = fs::last_write_time(program_);
      spare_.emplace(program_);
    } catch (const std::exception& error) {
      spdlog::debug("no spare trainer: {}", error.what());  // A real start will report it.
      taken_ = Clock::now();
    }
  }
}

}  // namespace muster

#pragma once

#include <algorithm>
#include <cstdint>

#include "common/base/units.h"
#include "common/base/waiting.h"

namespace muster {

// How many bytes a transfer may have in flight: what the link has lately carried in a second.
//
// Left alone, gRPC sends 4 MiB ahead, which a socket, a modem or an SSH tunnel will queue. At
// 1 Mbit/s, a ping or a worker's report then waits half a minute behind them, and its sender is
// taken for dead.
class TransferWindow {
 public:
  static constexpr uint64_t kLeast = 64 << 10;
  static constexpr uint64_t kMost = 32 << 20;

  TransferWindow(uint64_t arrived, Clock::time_point now) : arrived_(arrived), since_(now) {}

  uint64_t bytes() const { return bytes_; }

  // `arrived` counts from the start of the blob.
  void Observe(uint64_t arrived, Clock::time_point now) {
    // Bytes arrive in bunches, so less than a whole window says little about the link.
    if (arrived - arrived_ < bytes_) return;
    const double seconds = std::max(Seconds(now - since_).count(), 1e-6);
    const auto in_a_second =
        static_cast<uint64_t>(static_cast<double>(arrived - arrived_) / seconds);
    // Growth is limited, because a shaped link lets a first burst through at full speed.
    bytes_ = std::clamp(in_a_second, kLeast, std::min(4 * bytes_, kMost));
    arrived_ = arrived;
    since_ = now;
  }

 private:
  uint64_t bytes_ = kLeast;
  uint64_t arrived_;
  Clock::time_point since_;
};

}  // namespace muster

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/job/settings.h"
#include "proto/cluster.pb.h"

namespace muster {

inline constexpr double kAssumedNetwork = 10e9 / 8;
inline constexpr double kLocalNetwork = 20e9 / 8;  // Between the ranks of one machine.
inline constexpr double kBusRate = 6e9;  // Between a GPU and host memory that isn't pinned.
// Operations a second in matrix products: a little over half of a P100's peak, and of a core's.
inline constexpr double kAssumedGpuSpeed = 5e12;
inline constexpr double kAssumedThreadSpeed = 50e9;

// What a job's ranks have. Sizes are each rank's, in bytes.
struct Hardware {
  int ranks = 1;
  bool gpu = true;
  double memory = 0;
  double host_memory = 0;            // Beside a GPU's. 0 if it is unknown.
  double network = kAssumedNetwork;  // Bytes a second, each way.
  double speed = kAssumedGpuSpeed;
  std::vector<std::string> far_nodes;  // Two on different machines, if the ranks span several.
  double price = 0;                    // Of a rank, for an hour.

  // Whether mixed precision keeps a 16-bit copy of so many weights. It saves a few percent of a
  // step, which isn't worth much of a small card.
  bool HasRoomToRound(double weights) const { return gpu && 2 * weights <= memory / 16; }
};

// Of the roomiest slots that suit the job, taken or not. Nothing if there is none.
std::optional<Hardware> HardwareFor(const ResourceSettings& resources,
                                    std::span<const v1::Node> nodes);

}  // namespace muster

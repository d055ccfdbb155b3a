// What the coordinator and the ranks both need to know of snapshots in memory.
// worker/trainer/loop/snapshots.h tells how they are taken.
#pragma once

#include <optional>
#include <span>

#include "proto/cluster.pb.h"

namespace muster {

bool IsSameSnapshot(const v1::SnapshotShares& a, const v1::SnapshotShares& b);
// The latest snapshot of which every share is among those `held`. Only its name is filled in.
std::optional<v1::SnapshotShares> LatestWholeSnapshot(std::span<const v1::SnapshotShares> held);

}  // namespace muster

#include "common/records/snapshots.h"

#include <map>
#include <ranges>
#include <set>

namespace muster {
namespace {

auto NameOfSnapshot(const v1::SnapshotShares& of) {
  return std::tuple(of.generation(), of.step(), of.ranks());
}

}  // namespace

bool IsSameSnapshot(const v1::SnapshotShares& a, const v1::SnapshotShares& b) {
  return NameOfSnapshot(a) == NameOfSnapshot(b);
}

std::optional<v1::SnapshotShares> LatestWholeSnapshot(std::span<const v1::SnapshotShares> held) {
  std::map<std::tuple<int64_t, int64_t, int>, std::set<int>> shares;
  for (const v1::SnapshotShares& each : held)
    shares[NameOfSnapshot(each)].insert(each.shares().begin(), each.shares().end());
  for (const auto& [name, found] : shares | std::views::reverse) {
    const auto [generation, step, ranks] = name;
    if (ranks == 0 || std::ssize(found) < ranks) continue;
    v1::SnapshotShares latest;
    latest.set_generation(generation);
    latest.set_step(step);
    latest.set_ranks(ranks);
    return latest;
  }
  return std::nullopt;
}

}  // namespace muster

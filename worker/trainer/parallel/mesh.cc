#include "worker/trainer/parallel/mesh.h"

#include <algorithm>

#include "worker/trainer/parallel/device.h"

namespace muster {

void Mesh::Connect(const GroupOptions& options, const Partition& partition) {
  Abandon();
  groups_.clear();
  backend_ = options.size > 1 ? MakeBackend(options) : nullptr;
  seat_.rank = options.rank;
  seat_.ranks = options.size;
  const auto join = [&](const std::string& name, const auto& belongs) {
    std::vector<int> ranks;
    for (Seat other{seat_.layout, 0, seat_.ranks}; other.rank < other.ranks; ++other.rank) {
      if (other.rank == seat_.rank || belongs(other)) ranks.push_back(other.rank);
    }
    return Join(options, name, ranks);
  };
  const auto in_team = [&](const Seat& other) { return other.team() == seat_.team(); };
  const auto in_segment = [&](const Seat& other) { return other.segment() == seat_.segment(); };
  const auto in_lane = [&](const Seat& other) { return other.lane() == seat_.lane(); };
  const auto embeds = [&](const Seat& other) {
    return std::ranges::count(partition.embedding_segments(), other.segment()) > 0;
  };
  world_ = join("sums", [](const Seat&) { return true; });
  peers_ = join("sums", [&](const Seat& other) { return in_segment(other) && in_lane(other); });
  team_ = join("passes", in_team);
  lanes_ = join("passes", [&](const Seat& other) { return in_team(other) && in_segment(other); });
  vocabulary_ = join("passes", [&](const Seat& other) {
    return std::ranges::count(partition.vocabulary_segments(), seat_.segment()) > 0 &&
           in_segment(other) && (in_team(other) || seat_.InLockstep());
  });
  embedding_ = join("passes", [&](const Seat& other) {
    return embeds(seat_) && embeds(other) && in_team(other) && in_lane(other);
  });
  const auto link = [&](int segment) -> Group* {
    if (segment < 0 || segment == seat_.layout.segments) return nullptr;
    return join("passes", [&](const Seat& other) {
      return other.rank == seat_.RankAt(seat_.team(), segment, seat_.lane());
    });
  };
  before_ = link(seat_.segment() - 1);
  after_ = link(seat_.segment() + 1);
}

Group* Mesh::Join(const GroupOptions& options, const std::string& name,
                  const std::vector<int>& ranks) {
  GroupOptions own = options;
  own.backend = backend_;
  own.rank = static_cast<int>(std::ranges::find(ranks, seat_.rank) - ranks.begin());
  own.size = static_cast<int>(ranks.size());
  // No two of a layout's groups have all of these in common.
  own.name = c10::str(options.name, name, "-", ranks.front(), "-", ranks.back(), "-", ranks.size());
  return &groups_.try_emplace(own.name, own).first->second;
}

void Mesh::Abandon() {
  if (backend_) backend_->Abort();
}

double Mesh::seconds_waited() const {
  double seconds = 0;
  for (const auto& [name, group] : groups_) seconds += group.seconds_waited();
  return seconds;
}

}  // namespace muster

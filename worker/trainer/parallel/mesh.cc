#include "worker/trainer/parallel/mesh.h"

#include <algorithm>

#include "worker/trainer/parallel/device.h"

namespace muster {

void Mesh::Connect(const GroupOptions& options, const Partition& partition) {
  Abandon();
  groups_.clear();
  backend_ = options.size > 1 ? MakeBackend(options) : nullptr;
  coordinate_.rank = options.rank;
  coordinate_.ranks = options.size;
  const auto join = [&](const std::string& name, const auto& belongs) {
    std::vector<int> ranks;
    for (MeshCoordinate other{coordinate_.layout, 0, coordinate_.ranks}; other.rank < other.ranks;
         ++other.rank) {
      if (other.rank == coordinate_.rank || belongs(other)) ranks.push_back(other.rank);
    }
    return Join(options, name, ranks);
  };
  const auto in_replica = [&](const MeshCoordinate& other) {
    return other.replica() == coordinate_.replica();
  };
  const auto in_stage = [&](const MeshCoordinate& other) {
    return other.stage() == coordinate_.stage();
  };
  const auto in_tensor_rank = [&](const MeshCoordinate& other) {
    return other.tensor_rank() == coordinate_.tensor_rank();
  };
  const auto embeds = [&](const MeshCoordinate& other) {
    return std::ranges::count(partition.embedding_stages(), other.stage()) > 0;
  };
  world_ = join("sums", [](const MeshCoordinate&) { return true; });
  peers_ = join("sums", [&](const MeshCoordinate& other) {
    return in_stage(other) && in_tensor_rank(other);
  });
  replica_ = join("passes", in_replica);
  tensor_ = join("passes",
                 [&](const MeshCoordinate& other) { return in_replica(other) && in_stage(other); });
  vocabulary_ = join("passes", [&](const MeshCoordinate& other) {
    return std::ranges::count(partition.vocabulary_stages(), coordinate_.stage()) > 0 &&
           in_stage(other) && (in_replica(other) || coordinate_.InLockstep());
  });
  embedding_ = join("passes", [&](const MeshCoordinate& other) {
    return embeds(coordinate_) && embeds(other) && in_replica(other) && in_tensor_rank(other);
  });
  const auto link = [&](int stage) -> Group* {
    if (stage < 0 || stage == coordinate_.layout.pipeline) return nullptr;
    return join("passes", [&](const MeshCoordinate& other) {
      return other.rank ==
             coordinate_.RankAt(coordinate_.replica(), stage, coordinate_.tensor_rank());
    });
  };
  before_ = link(coordinate_.stage() - 1);
  after_ = link(coordinate_.stage() + 1);
}

Group* Mesh::Join(const GroupOptions& options, const std::string& name,
                  const std::vector<int>& ranks) {
  GroupOptions own = options;
  own.backend = backend_;
  own.rank = static_cast<int>(std::ranges::find(ranks, coordinate_.rank) - ranks.begin());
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

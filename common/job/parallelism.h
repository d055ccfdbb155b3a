// How ranks divide a model. This needs only the standard library, as the trainer's `parallel` does.
//
// A team is the ranks that work on the same examples: a pipeline of segments, each a run of the
// model's stages, which lanes share by heads and inner features. Teams take different examples.
#pragma once

#include <array>
#include <cstdint>

namespace muster {

// What teams divide among them. Each includes those before it.
enum class Sharding : uint8_t { kNone, kVocabulary, kOptimizer, kAll };
inline constexpr std::array kShardingNames = {"none", "vocabulary", "optimizer", "all"};

struct Parallelism {
  Sharding shard = Sharding::kNone;
  int lanes = 1;     // parallel.tensor
  int segments = 1;  // parallel.pipeline
  bool host_optimizer = false;

  int team_size() const { return lanes * segments; }
  bool Splits() const { return shard != Sharding::kNone || team_size() > 1; }
  bool operator==(const Parallelism&) const = default;
};

// One rank's place. Lanes talk the most, so they are neighbours, which tend to share a machine.
struct Seat {
  Parallelism layout;
  int rank = 0;
  int ranks = 1;  // A multiple of the team's size.

  int teams() const { return ranks / layout.team_size(); }
  int team() const { return rank / layout.team_size(); }
  int segment() const { return rank / layout.lanes % layout.segments; }
  int lane() const { return rank % layout.lanes; }
  int RankAt(int team, int segment, int lane) const {
    return (team * layout.segments + segment) * layout.lanes + lane;
  }
  // The rank that speaks for a team. It has the head.
  int LeadOf(int team) const { return RankAt(team, layout.segments - 1, 0); }
  bool Leads() const { return rank == LeadOf(team()); }

  Sharding shard() const { return teams() > 1 ? layout.shard : Sharding::kNone; }
  // Teams then need each other in every pass, and so must make equally many.
  bool InLockstep() const { return shard() != Sharding::kNone; }
  bool HoldsAll() const { return layout.team_size() == 1 && !InLockstep(); }
  // How many ranks divide the embedding and the head, and which of them this is.
  int vocabulary_parts() const { return layout.lanes * (InLockstep() ? teams() : 1); }
  int vocabulary_part() const { return lane() + (InLockstep() ? team() * layout.lanes : 0); }

  bool HoldsTheSameAs(const Seat& other) const {
    if (InLockstep() || other.InLockstep()) return rank == other.rank && ranks == other.ranks;
    return segment() == other.segment() && lane() == other.lane();
  }
};

}  // namespace muster

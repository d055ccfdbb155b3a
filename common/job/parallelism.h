// How ranks divide a model. This needs only the standard library, as the trainer's `parallel` does.
//
// A data-parallel replica is the ranks that work on the same examples. It is a pipeline of stages,
// each a run of the model's sublayers, which tensor ranks share by heads and inner features.
#pragma once

#include <array>
#include <cstdint>

namespace muster {

// What replicas divide among them. Each includes those before it.
enum class Sharding : uint8_t { kNone, kVocabulary, kOptimizer, kAll };
inline constexpr std::array kShardingNames = {"none", "vocabulary", "optimizer", "all"};

// How gradients travel between replicas.
enum class GradientFormat : uint8_t { kFp32, kBf16, kInt8 };
inline constexpr std::array kGradientFormatNames = {"fp32", "bf16", "int8"};

// Under train.reproducible: anywhere, the head is computed in this many runs of rows. That is also
// the most ranks, and 1 to 6 of them get equal shares.
inline constexpr int kVocabularyBlocks = 120;

struct Parallelism {
  Sharding shard = Sharding::kNone;
  int tensor = 1;
  int pipeline = 1;
  bool host_optimizer = false;

  int replica_size() const { return tensor * pipeline; }
  bool Splits() const { return shard != Sharding::kNone || replica_size() > 1; }
  bool operator==(const Parallelism&) const = default;
};

// One rank's place. Tensor ranks talk the most, so they are neighbours, which tend to share a
// machine.
struct MeshCoordinate {
  Parallelism layout;
  int rank = 0;
  int ranks = 1;  // A multiple of the replica's size.

  int replicas() const { return ranks / layout.replica_size(); }
  int replica() const { return rank / layout.replica_size(); }
  int stage() const { return rank / layout.tensor % layout.pipeline; }
  int tensor_rank() const { return rank % layout.tensor; }
  int RankAt(int replica, int stage, int tensor_rank) const {
    return (replica * layout.pipeline + stage) * layout.tensor + tensor_rank;
  }
  // The rank that speaks for a replica. It has the head.
  int LeadOf(int replica) const { return RankAt(replica, layout.pipeline - 1, 0); }
  bool Leads() const { return rank == LeadOf(replica()); }

  Sharding shard() const { return replicas() > 1 ? layout.shard : Sharding::kNone; }
  // Replicas then need each other in every pass, and so must make equally many.
  bool InLockstep() const { return shard() != Sharding::kNone; }
  bool HoldsAll() const { return layout.replica_size() == 1 && !InLockstep(); }
  // How many ranks divide the embedding and the head, and which of them this is.
  int vocabulary_parts() const { return layout.tensor * (InLockstep() ? replicas() : 1); }
  int vocabulary_part() const {
    return tensor_rank() + (InLockstep() ? replica() * layout.tensor : 0);
  }

  bool HoldsTheSameAs(const MeshCoordinate& other) const {
    if (InLockstep() || other.InLockstep()) return rank == other.rank && ranks == other.ranks;
    return stage() == other.stage() && tensor_rank() == other.tensor_rank();
  }
};

}  // namespace muster

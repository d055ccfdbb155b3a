// A state cut into one share for each rank, as in a checkpoint, but as plain bytes in host memory.
#pragma once

#include <map>
#include <span>

#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/parallel/group.h"
#include "worker/trainer/parallel/partition.h"

namespace muster {

// Where one rank's share has its part of each tensor. Any rank can work that out for any other,
// and for another number of ranks. The state must outlive it.
class ShareLayout {
 public:
  ShareLayout(std::span<const StateBuffer> state, const Partition& partition,
              const MeshCoordinate& owner);

  int64_t bytes() const { return bytes_; }
  // The state must hold the share. From a GPU, this waits for the copies.
  void CopyTo(const at::Tensor& share) const;

  // Tensors are numbered through all of the state's buffers.
  const Box& BoxOf(size_t tensor) const { return pieces_[tensor].box; }
  at::Tensor In(const at::Tensor& share, size_t tensor) const;

 private:
  struct Piece {
    const StateBuffer* buffer;
    const ParameterInfo* info;
    Box box;
    int64_t offset;
  };

  std::vector<Piece> pieces_;
  int64_t bytes_ = 0;
};

// The shares of one state, and who has them now.
struct ScatteredShares {
  std::vector<ShareLayout> layouts;
  std::vector<std::vector<int>> holders;  // For each share, ranks of the group; at least one.
  std::map<int, at::Tensor> own;          // Those that this rank has.
};

// Fills every rank's buffers. Each fetches only what it holds of the state and has in no share of
// its own. The group is of host memory.
void GatherState(Group& group, const ScatteredShares& shares, std::span<const StateBuffer> state,
                 const Pulse& pulse);

}  // namespace muster

// Workers keep copies of checkpoints' shards, and of finished jobs' results.
#pragma once

#include <string>
#include <vector>

#include "coordinator/core/state.h"

namespace muster::core {

struct Holding {
  v1::Blob blob;
  v1::Checkpoint::Copy copy;
};
std::vector<Holding> HoldingsOf(const v1::Job& job);

// Counts the copy that a node has because it wrote it.
void KeepShard(const v1::Job& job, v1::Checkpoint& checkpoint, int shard, const std::string& node);
void KeepResult(v1::Job& job, const v1::Node& node);

// Asks more workers to keep a blob until it has checkpoint.replicas copies within reach.
void Replicate(Turn& turn);
// Notes which of its copies the node has, or can't have.
void TakeHoldings(Turn& turn, NodeEntry& node, const v1::Report& report);

void ForgetCopies(v1::Job& job, const std::string& node);

}  // namespace muster::core

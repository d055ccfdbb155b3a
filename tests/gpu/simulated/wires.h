// Sockets between the ranks of one communicator. As with NCCL's own, a killed peer closes them and
// a frozen one doesn't.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "tests/gpu/simulated/card.h"

namespace muster::simulated {

// One message. Those between two ranks, in one direction, go in order; all others side by side.
struct Move {
  enum Way : uint8_t { kSend, kReceive };
  Way way;
  int peer;
  Bytes bytes;
};

class Wires {
 public:
  enum class Outcome : uint8_t { kDone, kPeerGone, kAborted };

  explicit Wires(const std::atomic<bool>& aborted) : aborted_(aborted) {}

  // Waits for a rank that never comes until it is aborted. Ranks meet by `name`.
  Outcome Connect(const std::string& name, int rank, int size);
  // Once aborted it waits for nothing: it sends what fits, and takes the last message that came
  // for each that hasn't. That is how an aborted kernel passes on stale bytes.
  Outcome Carry(const std::vector<Move>& moves);
  // A send goes into a buffer and so succeeds, even to a dead peer. The error comes soon after.
  bool LostASend() const;
  void Close();

 private:
  struct Wire {
    int socket = -1;
    bool torn = false;  // A message was left half sent.
    std::string last_received;
  };
  struct Progress;

  // Returns false if the peer has gone.
  bool Advance(Progress& progress);

  const std::atomic<bool>& aborted_;
  std::vector<Wire> wires_;
  std::atomic<int64_t> send_lost_at_ = 0;
};

}  // namespace muster::simulated

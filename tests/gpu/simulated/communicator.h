// A communicator, and the kernels that it runs, as NCCL 2.29's source and guide describe them.
#pragma once

#include <nccl.h>

#include <functional>
#include <set>
#include <thread>

#include "tests/gpu/simulated/streams.h"
#include "tests/gpu/simulated/wires.h"

namespace muster::simulated {

// As ncclGetLastError gives it, for the whole process.
std::string LastNcclError();

class Communicator {
 public:
  Communicator(int rank, int size, bool blocking) : rank(rank), size(size), blocking_(blocking) {}

  // Runs `job` now if the communicator is blocking, and otherwise on a thread, with the state in
  // progress meanwhile.
  ncclResult_t Submit(std::function<void()> job);
  ncclResult_t State();
  void Fail(ncclResult_t error, const std::string& cause);

  // These three are for a job, and wait for the peers.
  void Join(const std::string& name);
  // Connections are made when they are first needed. Each returns false if that failed.
  bool ConnectRing();
  bool ConnectPeers(const std::vector<Move>& moves);

  // These four are kernels. After an error they spin until they are aborted.
  void AllReduce(Bytes own, Bytes sum, ncclDataType_t type);
  void AllGather(Bytes own, Bytes all);
  void Broadcast(Bytes own, Bytes copy, int root);
  void SendAndReceive(const std::vector<Move>& moves);

  // The two halves of an abort. The first waits only for the job; the second frees memory, and so
  // waits for every kernel on the card, other communicators' too.
  void Stop(bool abort);
  void Release();

  const int rank;
  const int size;
  std::atomic<bool> released = false;

 private:
  int Neighbour(int distance) const { return (rank + size + distance % size) % size; }
  bool Succeeded(Wires::Outcome outcome);
  bool Greet(const std::set<int>& peers);
  void Carry(const std::vector<Move>& moves);

  bool blocking_;
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> in_progress_ = false;
  std::atomic<ncclResult_t> error_ = ncclSuccess;
  std::thread job_;
  Wires control_{aborted_};  // The jobs'.
  Wires data_{aborted_};     // The kernels'.
  bool has_ring_ = false;
  std::set<std::pair<int, Move::Way>> connected_;
};

}  // namespace muster::simulated

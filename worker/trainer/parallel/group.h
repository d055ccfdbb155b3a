#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "worker/trainer/parallel/rendezvous.h"

namespace muster {

// A newer generation has begun.
class Interrupted : public std::runtime_error {
 public:
  Interrupted() : std::runtime_error("interrupted") {}
};

// A collective failed, most likely because a peer died.
class GroupBroken : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct GroupOptions {
  int rank = 0;
  int size = 1;
  at::Device device = at::kCPU;
  std::string host;  // The address to listen on; empty leaves the choice to the backend.
  RendezvousPoint rendezvous;
  std::string name;  // Tells apart the groups that meet there.
  // Asked every few milliseconds during a wait.
  std::function<bool()> interrupted = [] { return false; };
  // Told when a wait for peers begins and ends.
  std::function<void(bool)> waiting = [](bool) {};
};

// Ranks of one generation, over NCCL on GPUs and Gloo on CPUs. For one thread.
//
// All ranks must start their collectives in the same order. The constructor blocks, as does every
// method that isn't named Start. All may throw Interrupted or GroupBroken. After either, the group
// throws the same again, and no tensor that was in a collective may be used: the abandoned backend
// may yet write to it.
class Group {
  struct Work;

 public:
  // How many rows, for each rank.
  using Counts = std::vector<int64_t>;

  // A collective under way.
  class Transfer {
    friend class Group;
    std::shared_ptr<Work> work_;  // Null if there is nothing to wait for.
    at::Tensor result_;
    Counts unpadded_;  // If the result has equal room for each rank's rows, and they aren't equal.
  };

  explicit Group(GroupOptions options);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  int rank() const { return options_.rank; }
  int size() const { return options_.size; }
  at::Device device() const { return options_.device; }

  // These two work in place. Every rank gets the same bits of a sum, and gets them again in a group
  // of the same size.
  Transfer StartSum(const at::Tensor& tensor);
  Transfer StartBroadcast(const at::Tensor& tensor, int root);
  // Gives every rank's rows, in rank order. Alone, that is `own` itself.
  Transfer StartJoin(const at::Tensor& own, const Counts& rows);
  // Sends each rank its run of rows, and gives those that come, in rank order.
  Transfer StartExchange(const at::Tensor& outgoing, Counts sent, Counts received);
  // Sends each rank its run of rows, and gives those that come as [ranks, own rows, …].
  Transfer StartScatter(const at::Tensor& outgoing, const Counts& rows);
  at::Tensor Finish(const Transfer& transfer);

  void Sum(const at::Tensor& tensor) { Finish(StartSum(tensor)); }
  void Broadcast(const at::Tensor& tensor, int root) { Finish(StartBroadcast(tensor, root)); }
  at::Tensor Join(const at::Tensor& own, const Counts& rows) {
    return Finish(StartJoin(own, rows));
  }
  at::Tensor Exchange(const at::Tensor& outgoing, const Counts& sent, const Counts& received) {
    return Finish(StartExchange(outgoing, sent, received));
  }
  // Of `total` rows that are divided as Extent::Part does it.
  Counts EvenCounts(int64_t total) const;
  Counts AllCounts(int64_t own);
  // Returns every rank's values, in rank order.
  std::vector<std::vector<double>> AllGather(const std::vector<double>& values);
  std::vector<std::string> AllGatherBytes(const std::string& bytes);

  // After a failure, and before any more work on the device. NCCL's kernels would otherwise wait on
  // the GPU for a dead peer, and hold up whatever needs the whole device, such as freeing memory.
  void Abandon();

  // Spent in collectives so far, waiting for slower ranks included.
  double seconds_waited() const { return seconds_waited_; }

 private:
  struct Backend;

  Transfer Start(const at::Tensor& result, const std::function<Work()>& start);
  void Wait(const std::function<void()>& body);
  void Guard(const std::function<void()>& body);

  GroupOptions options_;
  std::shared_ptr<Backend> backend_;  // Null for a single rank.
  double seconds_waited_ = 0;
  std::exception_ptr failure_;
};

}  // namespace muster

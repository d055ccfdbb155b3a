#pragma once

#include <ATen/core/Tensor.h>

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "worker/trainer/parallel/backend.h"

namespace muster {

// Called between pieces of work, as a sign of life. It may throw Interrupted.
using Pulse = std::function<void()>;

// A row from each rank, as Group::AllGather gives it.
using RankTable = std::vector<std::vector<double>>;
// Adds in rank order, so that every rank gets the same bits.
inline double Total(const RankTable& table, size_t column) {
  double total = 0;
  for (const auto& row : table) total += row[column];
  return total;
}

// Ranks of one generation, over NCCL on GPUs and Gloo on CPUs. For one thread.
//
// All ranks must start their collectives in the same order. Any method may wait for peers, though
// one named Start does so only to connect to them. All may throw Interrupted or GroupBroken. After
// either, the group throws the same again, and no tensor that was in a collective may be used: the
// abandoned backend may yet write to it.
//
// A rank that aborts a collective on a GPU may pass on stale bytes, and others then see a success.
// So a tensor's contents are only provisional until an AllGather or a Confirm has followed. Those
// carry a seal, and return only if every rank got that far with no failure.
class Group {
 public:
  // How many rows, for each rank.
  using Counts = std::vector<int64_t>;

  // A collective under way.
  class Transfer {
    friend class Group;
    std::shared_ptr<Collective> work_;  // Null if there is nothing to wait for.
    at::Tensor result_;
    Counts unpadded_;  // If the result has equal room for each rank's rows, and they aren't equal.
  };

  explicit Group(GroupOptions options);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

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
  // The same, into a tensor that the caller has. Both are contiguous, and there must be peers.
  Transfer StartExchangeInto(const at::Tensor& incoming, const at::Tensor& outgoing, Counts sent,
                             Counts received);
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
  RankTable AllGather(const std::vector<double>& values);
  std::vector<std::string> AllGatherBytes(const std::string& bytes);
  // The same in one collective, where all know how many bytes each has.
  std::vector<std::string> AllGatherBytes(std::string_view bytes, const Counts& sizes);
  void Confirm() { AllGatherBytes("", Counts(size())); }

  // Spent in collectives so far, waiting for slower ranks included.
  double seconds_waited() const { return seconds_waited_; }

 private:
  Transfer Start(const at::Tensor& result,
                 const std::function<std::shared_ptr<Collective>()>& start);
  void Wait(const std::function<bool(std::chrono::milliseconds)>& done);
  void Guard(const std::function<void()>& body);
  uint64_t Seal(std::string_view bytes, int rank) const;

  GroupOptions options_;
  std::unique_ptr<Communicator> communicator_;  // Null for a single rank.
  uint64_t sealed_gathers_ = 0;
  double seconds_waited_ = 0;
  std::exception_ptr failure_;
};

}  // namespace muster

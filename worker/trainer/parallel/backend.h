// What carries collectives: Gloo between CPUs, and NCCL between GPUs.
//
// No method but Backend::Abort waits for longer than it is told to. A lost peer or network throws
// GroupBroken. Any other exception is this rank's own trouble, such as a lack of memory.
#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>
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
  explicit GroupBroken(const std::string& cause)
      : std::runtime_error(cause.substr(0, cause.find('\n'))) {}
};

// Only a last resort: under a coordinator, waits are ended from outside.
inline constexpr std::chrono::minutes kPeerTimeout{30};

class Backend;

struct GroupOptions {
  int rank = 0;
  int size = 1;
  at::Device device = at::kCPU;
  std::string host;  // The address to listen on; empty leaves the choice to the backend.
  RendezvousPoint rendezvous;
  int64_t generation = 0;
  std::string name;  // Tells apart the groups that meet there.
  // Asked every few milliseconds, from any thread, for as long as the group lives.
  std::function<bool()> interrupted = [] { return false; };
  // Told when a wait for peers begins and ends.
  std::function<void(bool)> waiting = [](bool) {};
  // Groups that a rank uses side by side must share one. With none, a group makes its own.
  std::shared_ptr<Backend> backend;
};

// One that is under way. Its tensors are kept for as long as the backend may touch them.
class Collective {
 public:
  virtual ~Collective() = default;
  // True once it has run to its end. One that was aborted throws.
  virtual bool Await(std::chrono::milliseconds limit) = 0;
};

// One group's connections. Tensors are contiguous, and on the group's device.
class Communicator {
 public:
  virtual ~Communicator() = default;
  // True once it is connected, and its last collective has been launched. Until then, nothing may
  // be started on any communicator of the same backend.
  virtual bool AwaitReady(std::chrono::milliseconds limit) = 0;

  virtual std::shared_ptr<Collective> Sum(const at::Tensor& tensor) = 0;
  virtual std::shared_ptr<Collective> Broadcast(const at::Tensor& tensor, int root) = 0;
  // `all` has equal room for each rank's `own`.
  virtual std::shared_ptr<Collective> Gather(const at::Tensor& own, const at::Tensor& all) = 0;
  // The counts are of rows, for each rank.
  virtual std::shared_ptr<Collective> Exchange(const at::Tensor& outgoing,
                                               std::vector<int64_t> sent,
                                               const at::Tensor& incoming,
                                               std::vector<int64_t> received) = 0;
};

// All of one rank's communicators in one generation. It must outlive them.
//
// A GPU runs a rank's collectives one at a time, whatever their groups. So ranks must start them
// in an order that would not deadlock if each blocked until all of its ranks had started it.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::unique_ptr<Communicator> Connect(const GroupOptions& options) = 0;
  // Ends them all, and returns once none of their work holds the device up.
  virtual void Abort() = 0;
};

std::shared_ptr<Backend> MakeGlooBackend();

// Runs what can't be interrupted on a thread that can be left behind.
template <typename Work>
auto InBackground(Work work) {
  std::packaged_task task(std::move(work));
  auto result = task.get_future();
  std::thread(std::move(task)).detach();
  return result;
}

}  // namespace muster

#include <ATen/ATen.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "tests/device/checks.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

GroupOptions Generation(at::Device device, int rank, int ranks, int port) {
  return {.rank = rank,
          .size = ranks,
          .device = device,
          .host = "127.0.0.1",
          .rendezvous = TcpRendezvous{"127.0.0.1", port, rank == 0, "check"}};
}

void ExpectSums(Group& group, const std::string& what) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const at::Tensor x = at::full({1 << 20}, group.rank() + 1, at::device(group.device())).to(type);
    group.Sum(x);
    Expect(c10::str(what, ", in ", type),
           x.to(at::kFloat).eq(group.size() * (group.size() + 1) / 2).all().item<bool>());
  }
  Expect("  gathering", group.AllGatherBytes(std::to_string(group.rank())).back() ==
                            std::to_string(group.size() - 1));
}

// A group of one has no backend, so this goes beneath it.
void CheckAlone(at::Device device, int port) {
  for (const int generation : {0, 1}) {
    const GroupOptions options = Generation(device, 0, 1, port + generation);
    const auto backend = MakeBackend(options);
    const auto communicator = backend->Connect(options);
    const at::Tensor x = at::ones({1 << 20}, at::device(device));
    Expect("one rank connects", communicator->AwaitReady(1min));
    const auto sum = communicator->Sum(x);
    Expect(generation == 0 ? "a sum on one rank" : "the same after an abort",
           communicator->AwaitReady(1min) && sum->Await(1min) && x.eq(1).all().item<bool>());
    backend->Abort();
  }
}

}  // namespace

void CheckGroup(at::Device device, int rank, int ranks, int port) {
  if (ranks == 1) return CheckAlone(device, port);
  static std::atomic deadline = std::chrono::steady_clock::time_point::max();
  GroupOptions options = Generation(device, rank, ranks, port);
  options.interrupted = [] { return std::chrono::steady_clock::now() > deadline.load(); };
  options.backend = MakeBackend(options);
  Group first(options);
  ExpectSums(first, "a sum over all ranks");
  CheckLayouts(options);
  if (rank == ranks - 1) {
    std::this_thread::sleep_for(500ms);  // The others may still be reading its last message.
    raise(SIGSTOP);
  }
  deadline = std::chrono::steady_clock::now() + 2s;
  bool interrupted = false;
  try {
    first.Sum(at::ones({1 << 20}, at::device(device)));
  } catch (const Interrupted&) {
    interrupted = true;
    options.backend->Abort();
  }
  Expect("a wait for a frozen rank is interrupted", interrupted);
  if (ranks == 2) return CheckAlone(device, port + 1);
  Group second(Generation(device, rank, ranks - 1, port + 1));
  ExpectSums(second, "a sum over the survivors");
  std::this_thread::sleep_for(500ms);
}

}  // namespace muster

// The simulated GPU must punish what a real one would. Each story runs in a process of its own.
#include <ATen/ATen.h>
#include <c10/cuda/CUDAStream.h>
#include <gtest/gtest.h>
#include <nccl.h>
#include <sys/prctl.h>

#include <csignal>
#include <future>
#include <thread>

#include "worker/trainer/kernels/norm.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using testing::ExitedWithCode;

constexpr auto kForEver = 500ms;

at::Tensor OnCard(float value) { return at::full({64}, value).cuda(); }

bool Soon(const auto& condition, std::chrono::milliseconds limit = 10s) {
  const auto end = std::chrono::steady_clock::now() + limit;
  while (!condition() && std::chrono::steady_clock::now() < end) std::this_thread::sleep_for(1ms);
  return condition();
}

ncclResult_t StateOf(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  ncclCommGetAsyncError(communicator, &state);
  return state;
}

// One of two processes, which have two communicators.
struct Rank {
  explicit Rank(bool own_hosts = true) {
    std::array<ncclUniqueId, 2> ids{};
    for (ncclUniqueId& id : ids) ncclGetUniqueId(&id);
    peer = fork();
    if (peer == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (own_hosts) setenv("NCCL_HOSTID", peer == 0 ? "b" : "a", 1);
    for (const int i : {0, 1}) {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      ncclCommInitRankConfig(&communicators.at(i), 2, ids.at(i), peer == 0 ? 1 : 0, &config);
      Soon([&] { return StateOf(communicators.at(i)) != ncclInProgress; });
      streams.push_back(c10::cuda::getStreamFromPool());
    }
  }

  // Returns whether it was launched.
  bool StartSum(int i, const at::Tensor& x, std::chrono::milliseconds limit = 10s) const {
    ncclAllReduce(x.data_ptr(), x.data_ptr(), x.numel(), ncclFloat32, ncclSum, communicators.at(i),
                  streams[i]);
    return Soon([&] { return StateOf(communicators.at(i)) != ncclInProgress; }, limit);
  }
  bool Ends(int i, std::chrono::milliseconds limit = 10s) const {
    return Soon([&] { return streams[i].query(); }, limit);
  }
  void ConnectBoth() const {
    for (const int i : {0, 1}) {
      const at::Tensor x = OnCard(1);
      if (!StartSum(i, x) || !Ends(i) || !x.cpu().eq(2).all().item<bool>()) std::_Exit(2);
    }
  }
  // The second process goes no further.
  void PeerDoes(int signal) const {
    if (peer == 0) raise(signal);
  }
  [[noreturn]] void Report(bool holds) const {
    while (peer == 0) pause();
    kill(peer, SIGKILL);
    std::_Exit(holds ? 0 : 1);
  }

  pid_t peer = 0;
  std::array<ncclComm_t, 2> communicators{};
  std::vector<c10::cuda::CUDAStream> streams;
};

void ExpectOfTwoRanks(bool (*story)(const Rank&)) {
  const auto tell = [&] {
    const Rank rank;
    rank.Report(story(rank));
  };
  EXPECT_EXIT(tell(), ExitedWithCode(0), "");
}

// `misuse` gets a tensor that a sum is filling.
void ExpectCaughtDuringASum(void (*misuse)(at::Tensor&), const char* report) {
  const auto tell = [&] {
    const Rank rank;
    at::Tensor x = OnCard(1);
    rank.StartSum(0, x);
    if (rank.peer != 0) misuse(x);
    rank.Report(false);
  };
  EXPECT_DEATH(tell(), report);
}

TEST(Memory, FaultsOnTheHost) {
  EXPECT_DEATH(std::cerr << *OnCard(1).data_ptr<float>(), "the host touched device memory");
}

TEST(Memory, HasALimit) {
  const auto tell = [] {
    const at::Tensor most = at::empty({12'000'000'000}, at::device(at::kCUDA).dtype(at::kByte));
    try {
      most.new_empty({1'000'000'000});
    } catch (const c10::OutOfMemoryError&) {
      std::_Exit(0);
    }
  };
  EXPECT_EXIT(tell(), ExitedWithCode(0), "");
}

TEST(AMissingWait, ForACopyIsCaught) {
  EXPECT_DEATH(std::cerr << OnCard(1).to(at::kCPU, at::kFloat, /*non_blocking=*/true)[0].item(),
               "the host used a buffer with no wait for the copy");
}

TEST(AMissingWait, ForACollectiveIsCaught) {
  ExpectCaughtDuringASum([](at::Tensor& x) { x.add_(1); }, "aten::add_ used a buffer with no wait");
  ExpectCaughtDuringASum([](at::Tensor& x) { x = x.cpu(); }, "a copy used a buffer with no wait");
  ExpectCaughtDuringASum(
      [](at::Tensor& x) { Normalization{x.view({8, 8}), x.new_empty({8})}.Forward(1e-6); },
      "one of our kernels used a buffer with no wait");
  ExpectCaughtDuringASum(
      [](at::Tensor& x) {
        x.reset();
        x = OnCard(1);
      },
      "the allocator used a buffer with no wait");
}

TEST(AMissingWait, ForAKernelIsCaught) {
  const auto tell = [] {
    const Rank rank;
    rank.StartSum(0, OnCard(1).add_(1));
    rank.Report(false);
  };
  EXPECT_DEATH(tell(), "a collective used a buffer with no wait for aten::add_");
}

TEST(Nccl, AKilledPeerGivesAnErrorAndTheKernelSpinsUntilItIsAborted) {
  ExpectOfTwoRanks([](const Rank& rank) {
    rank.ConnectBoth();
    rank.PeerDoes(SIGKILL);
    const at::Tensor x = OnCard(1);
    rank.StartSum(0, x);
    const bool noticed = Soon([&] { return StateOf(rank.communicators[0]) == ncclRemoteError; });
    const bool spins = !rank.Ends(0, kForEver);
    ncclCommAbort(rank.communicators[0]);
    return noticed && spins && rank.Ends(0);
  });
}

TEST(Nccl, AFrozenPeerGivesNoErrorAndAnAbortWaitsForOtherCommunicators) {
  ExpectOfTwoRanks([](const Rank& rank) {
    rank.ConnectBoth();
    rank.PeerDoes(SIGSTOP);
    const at::Tensor x = OnCard(1);
    rank.StartSum(1, x);
    const auto first = std::async(std::launch::async, ncclCommAbort, rank.communicators[0]);
    const bool waits = first.wait_for(kForEver) == std::future_status::timeout;
    const bool silent = StateOf(rank.communicators[1]) == ncclSuccess;
    ncclCommAbort(rank.communicators[1]);
    return waits && silent && first.wait_for(10s) == std::future_status::ready;
  });
}

TEST(Nccl, ConnectsInTheFirstCollective) {
  ExpectOfTwoRanks([](const Rank& rank) {
    rank.PeerDoes(SIGSTOP);
    return !rank.StartSum(0, OnCard(1), kForEver);
  });
}

TEST(Nccl, RanksThatLaunchInDifferentOrdersHang) {
  ExpectOfTwoRanks([](const Rank& rank) {
    rank.ConnectBoth();
    const std::array xs = {OnCard(1), OnCard(1)};
    const int first = rank.peer == 0 ? 0 : 1;
    rank.StartSum(first, xs[0]);
    rank.StartSum(1 - first, xs[1]);
    return !rank.Ends(first, kForEver);
  });
}

TEST(Nccl, RefusesTwoRanksOnOneCard) {
  const auto tell = [] {
    const Rank rank(/*own_hosts=*/false);
    rank.Report(StateOf(rank.communicators[0]) == ncclInvalidUsage);
  };
  EXPECT_EXIT(tell(), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace muster

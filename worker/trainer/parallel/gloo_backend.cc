#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "worker/trainer/kernels/trouble.h"
#include "worker/trainer/parallel/backend.h"
#include "worker/trainer/parallel/store.h"

namespace muster {
namespace {

// Gloo has no types of error that tell a closed socket from anything else.
auto BlamingPeers(const auto& call) {
  try {
    return call();
  } catch (const std::exception& error) {
    if (TroubleOf(error)) throw;
    throw GroupBroken(error.what());
  }
}

c10::intrusive_ptr<c10d::Backend> ConnectGloo(const GroupOptions& group) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(kPeerTimeout);
  if (const char* interface = std::getenv("GLOO_SOCKET_IFNAME")) {
    options->devices = {Gloo::createDeviceForInterface(interface)};
  } else {
    options->devices = {group.host.empty() ? Gloo::createDefaultDevice()
                                           : Gloo::createDeviceForHostname(group.host)};
  }
  return c10::make_intrusive<Gloo>(MakeStore(group), group.rank, group.size, options);
}

class GlooCollective final : public Collective {
 public:
  explicit GlooCollective(c10::intrusive_ptr<c10d::Work> work) : work_(std::move(work)) {
    const auto promise = std::make_shared<std::promise<void>>();
    ended_ = promise->get_future();
    work_->getFuture()->addCallback([promise](c10::ivalue::Future&) { promise->set_value(); });
  }

  bool Await(std::chrono::milliseconds limit) override {
    return ended_.wait_for(limit) == std::future_status::ready &&
           BlamingPeers([&] { return work_->wait(); });
  }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
  std::future<void> ended_;
};

class GlooCommunicator final : public Communicator {
 public:
  explicit GlooCommunicator(GroupOptions options)
      : connecting_(InBackground([options = std::move(options)] { return ConnectGloo(options); })) {
  }
  GlooCommunicator(const GlooCommunicator&) = delete;
  GlooCommunicator& operator=(const GlooCommunicator&) = delete;
  ~GlooCommunicator() override {
    // Gloo's destructor waits for collectives in flight, which a frozen peer never lets finish.
    if (gloo_) std::thread([gloo = std::move(gloo_)] { gloo->abort(); }).detach();
  }

  bool AwaitReady(std::chrono::milliseconds limit) override {
    if (!gloo_ && connecting_.wait_for(limit) == std::future_status::ready)
      gloo_ = BlamingPeers([&] { return connecting_.get(); });
    return gloo_.defined();
  }

  std::shared_ptr<Collective> Sum(const at::Tensor& tensor) override {
    return Start({tensor}, [&](auto& tensors) { return gloo_->allreduce(tensors); });
  }

  std::shared_ptr<Collective> Broadcast(const at::Tensor& tensor, int root) override {
    return Start({tensor},
                 [&](auto& tensors) { return gloo_->broadcast(tensors, {.rootRank = root}); });
  }

  std::shared_ptr<Collective> Gather(const at::Tensor& own, const at::Tensor& all) override {
    return Start({all, own},
                 [&](auto& tensors) { return gloo_->_allgather_base(tensors[0], tensors[1]); });
  }

  std::shared_ptr<Collective> Exchange(const at::Tensor& outgoing, std::vector<int64_t> sent,
                                       const at::Tensor& incoming,
                                       std::vector<int64_t> received) override {
    return Start({incoming, outgoing}, [&](auto& tensors) {
      return gloo_->alltoall_base(tensors[0], tensors[1], received, sent);
    });
  }

 private:
  // c10d takes its tensors by mutable reference.
  template <typename Call>
  static std::shared_ptr<Collective> Start(std::vector<at::Tensor> tensors, const Call& call) {
    return std::make_shared<GlooCollective>(BlamingPeers([&] { return call(tensors); }));
  }

  std::future<c10::intrusive_ptr<c10d::Backend>> connecting_;
  c10::intrusive_ptr<c10d::Backend> gloo_;
};

// Each group has threads of its own, so one that is stuck holds up nothing, and is left behind.
class GlooBackend final : public Backend {
 public:
  std::unique_ptr<Communicator> Connect(const GroupOptions& options) override {
    return std::make_unique<GlooCommunicator>(options);
  }
  void Abort() override {}
};

}  // namespace

std::shared_ptr<Backend> MakeGlooBackend() { return std::make_shared<GlooBackend>(); }

}  // namespace muster

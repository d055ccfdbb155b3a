#include "worker/trainer/parallel/cuda/nccl_backend.h"

#include <c10/core/Event.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/accumulate.h>

#include <cstring>
#include <deque>

#include "worker/trainer/parallel/cuda/nccl_handles.h"
#include "worker/trainer/parallel/store.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

// A launch or a small collective takes less time than the shortest sleep, so it spins at first.
bool PollFor(std::chrono::milliseconds limit, const auto& done) {
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > limit) return false;
    waited < 200us ? std::this_thread::yield() : std::this_thread::sleep_for(50us);
  }
  return true;
}

ncclDataType_t NcclTypeOf(const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kFloat) return ncclFloat32;
  if (tensor.scalar_type() == at::kDouble) return ncclFloat64;
  if (tensor.scalar_type() == at::kInt) return ncclInt32;
  TORCH_INTERNAL_ASSERT(tensor.scalar_type() == at::kBFloat16);
  return ncclBfloat16;
}

ncclUniqueId AgreeOnId(const GroupOptions& options) {
  ncclUniqueId id{};
  if (options.rank == 0) {
    c10::cuda::set_device(options.device.index());
    CheckNccl(ncclGetUniqueId(&id));
  }
  std::vector<uint8_t> bytes(id.internal, id.internal + sizeof id);
  try {
    const auto store = MakeStore(options);
    if (options.rank == 0) store->set("nccl", bytes);
    bytes = store->get("nccl");
  } catch (const std::exception& error) {
    throw GroupBroken(error.what());
  }
  TORCH_INTERNAL_ASSERT(bytes.size() == sizeof id);
  std::memcpy(id.internal, bytes.data(), sizeof id);
  return id;
}

// All collectives go to one stream, so nothing depends on two of NCCL's kernels fitting on a card
// at once. The stream that computes never waits for it; the host does, and can stop waiting.
class NcclBackend final : public Backend {
 public:
  using Launch = std::function<ncclResult_t(cudaStream_t)>;

  explicit NcclBackend(const GroupOptions& options)
      : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, options.device.index())),
        handles_(options.device, options.interrupted) {}
  NcclBackend(const NcclBackend&) = delete;
  NcclBackend& operator=(const NcclBackend&) = delete;
  ~NcclBackend() override {
    if (flights_.empty() && std::uncaught_exceptions() == 0) handles_.Close();
    NcclBackend::Abort();
  }

  std::unique_ptr<Communicator> Connect(const GroupOptions& options) override;

  void Abort() override {
    handles_.Abort();
    C10_CUDA_IGNORE_ERROR(cudaStreamSynchronize(stream_));
    flights_.clear();
  }

  ncclComm_t Add(const ncclUniqueId& id, int rank, int size) {
    return BlamingTheDeviceFirst([&] { return handles_.Add(id, rank, size); });
  }

  std::shared_ptr<Collective> Start(std::vector<at::Tensor> tensors, const Launch& launch) {
    for (const at::Tensor& tensor : tensors)
      TORCH_INTERNAL_ASSERT(tensor.device() == stream_.device() && tensor.is_contiguous());
    inputs_made_.record(c10::cuda::getCurrentCUDAStream(stream_.device_index()));
    inputs_made_.block(stream_);
    flights_.push_back(std::make_shared<Flight>(*this, std::move(tensors)));
    BlamingTheDeviceFirst([&] { handles_.Call([&] { return launch(stream_); }); });
    return flights_.back();
  }

  // NCCL launches from a thread of its own, and only then can an event follow the kernel.
  bool IsReady() {
    if (!BlamingTheDeviceFirst([&] { return handles_.AreReady(); })) return false;
    if (!flights_.empty()) flights_.back()->ended.recordOnce(stream_);
    return true;
  }

 private:
  struct Flight final : Collective {
    Flight(NcclBackend& backend, std::vector<at::Tensor> tensors)
        : backend(backend), tensors(std::move(tensors)) {}
    bool Await(std::chrono::milliseconds limit) override {
      return PollFor(limit, [&] { return backend.HasLanded(*this); });
    }

    NcclBackend& backend;
    std::vector<at::Tensor> tensors;
    c10::Event ended{at::kCUDA};
    bool landed = false;
  };

  bool HasLanded(const Flight& wanted) {
    while (!wanted.landed) {
      const bool ended = !flights_.empty() && flights_.front()->ended.was_marked_for_recording() &&
                         flights_.front()->ended.query();
      // An abort ends a kernel too, so failures are looked for after the event, and not before.
      if (!IsReady() || !ended) return false;
      flights_.front()->landed = true;
      flights_.front()->tensors.clear();
      flights_.pop_front();
    }
    return true;
  }

  template <typename Call>
  std::invoke_result_t<Call> BlamingTheDeviceFirst(const Call& call) {
    try {
      return call();
    } catch (const GroupBroken&) {
      stream_.query();  // This throws if the device has failed.
      throw;
    }
  }

  c10::cuda::CUDAStream stream_;
  c10::Event inputs_made_{at::kCUDA};
  // In the order of the stream. They keep the allocator from reusing what a kernel may touch.
  std::deque<std::shared_ptr<Flight>> flights_;
  NcclHandles handles_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(NcclBackend& backend, GroupOptions options)
      : backend_(backend), rank_(options.rank), size_(options.size) {
    options.backend.reset();  // The thread may be left behind, and must not keep it alive.
    id_ = InBackground([options = std::move(options)] { return AgreeOnId(options); });
  }

  bool AwaitReady(std::chrono::milliseconds limit) override {
    if (id_.valid()) {
      if (id_.wait_for(limit) != std::future_status::ready) return false;
      handle_ = backend_.Add(id_.get(), rank_, size_);
    }
    return PollFor(limit, [&] { return backend_.IsReady(); });
  }

  std::shared_ptr<Collective> Sum(const at::Tensor& tensor) override {
    return backend_.Start({tensor}, [&](cudaStream_t stream) {
      return ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), tensor.numel(), NcclTypeOf(tensor),
                           ncclSum, handle_, stream);
    });
  }

  std::shared_ptr<Collective> Broadcast(const at::Tensor& tensor, int root) override {
    return backend_.Start({tensor}, [&](cudaStream_t stream) {
      return ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), tensor.nbytes(), ncclUint8, root,
                           handle_, stream);
    });
  }

  std::shared_ptr<Collective> Gather(const at::Tensor& own, const at::Tensor& all) override {
    return backend_.Start({own, all}, [&](cudaStream_t stream) {
      return ncclAllGather(own.data_ptr(), all.data_ptr(), own.nbytes(), ncclUint8, handle_,
                           stream);
    });
  }

  std::shared_ptr<Collective> Exchange(const at::Tensor& outgoing, std::vector<int64_t> sent,
                                       const at::Tensor& incoming,
                                       std::vector<int64_t> received) override {
    const int64_t row_bytes =
        c10::multiply_integers(outgoing.sizes().slice(1)) * outgoing.element_size();
    return backend_.Start({outgoing, incoming}, [&](cudaStream_t stream) {
      ncclResult_t result = ncclGroupStart();
      // Both ends know of an empty run, and by skipping it need no connection.
      const auto post = [&](auto call, char*& next, int64_t rows, int peer) {
        if (rows * row_bytes == 0) return;
        const ncclResult_t posted = call(next, rows * row_bytes, ncclUint8, peer, handle_, stream);
        if (posted != ncclSuccess && posted != ncclInProgress) result = posted;
        next += rows * row_bytes;
      };
      auto* from = static_cast<char*>(outgoing.data_ptr());
      auto* to = static_cast<char*>(incoming.data_ptr());
      for (int peer = 0; peer < size_; ++peer) {
        post(ncclSend, from, sent[peer], peer);
        post(ncclRecv, to, received[peer], peer);
      }
      const ncclResult_t launched = ncclGroupEnd();
      return result == ncclSuccess ? launched : result;
    });
  }

 private:
  NcclBackend& backend_;
  int rank_;
  int size_;
  std::future<ncclUniqueId> id_;
  ncclComm_t handle_ = nullptr;
};

std::unique_ptr<Communicator> NcclBackend::Connect(const GroupOptions& options) {
  return std::make_unique<NcclCommunicator>(*this, options);
}

}  // namespace

std::shared_ptr<Backend> MakeNcclBackend(const GroupOptions& options) {
  return std::make_shared<NcclBackend>(options);
}

}  // namespace muster

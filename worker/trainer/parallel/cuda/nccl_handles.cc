#include "worker/trainer/parallel/cuda/nccl_handles.h"

#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>
#include <utility>

#include "worker/trainer/parallel/backend.h"

namespace muster {
namespace {

constexpr std::chrono::milliseconds kWatchPeriod{5};
constexpr std::chrono::seconds kCloseLimit{10};

// Ending a communicator frees memory, which waits for the kernels of all the others. In a group,
// NCCL tells every one of them to stop before it waits for any.
void EndTogether(at::Device device, const std::vector<ncclComm_t>& handles,
                 ncclResult_t (*end)(ncclComm_t)) {
  if (handles.empty()) return;
  // A failed device gives errors here, and the next use of it reports them.
  C10_CUDA_IGNORE_ERROR(cudaSetDevice(device.index()));
  ncclGroupStart();
  for (ncclComm_t handle : handles) end(handle);
  ncclGroupEnd();
}

}  // namespace

void CheckNccl(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string detail = ncclGetLastError(nullptr);
  const std::string cause = "NCCL: " + (detail.empty() ? ncclGetErrorString(result) : detail);
  TORCH_CHECK(result != ncclInvalidArgument, cause);
  const bool lacks_memory = cause.find("out of memory") != std::string::npos ||
                            cause.find("Failed to CUDA") != std::string::npos;
  TORCH_CHECK(result != ncclUnhandledCudaError || !lacks_memory, "out of memory in ", cause);
  // CUDA's other errors may come of a dead neighbour's memory. One of our own device's is sticky,
  // and the backend looks for that.
  throw GroupBroken(cause);
}

NcclHandles::NcclHandles(at::Device device, std::function<bool()> interrupted)
    : device_(device), interrupted_(std::move(interrupted)), watcher_([this] { Watch(); }) {}

ncclComm_t NcclHandles::Add(const ncclUniqueId& id, int rank, int size) {
  ncclComm_t handle = nullptr;
  Call([&] {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t result = ncclCommInitRankConfig(&handle, size, id, rank, &config);
    if (handle != nullptr) handles_.push_back(handle);
    return result;
  });
  return handle;
}

void NcclHandles::Call(const std::function<ncclResult_t()>& call) {
  const std::scoped_lock lock(mutex_);
  Try([&] {
    CheckNccl(call());
    Poll();
  });
  if (failure_) std::rethrow_exception(failure_);
}

bool NcclHandles::AreReady() {
  const std::scoped_lock lock(mutex_);
  Try([&] { Poll(); });
  if (failure_) std::rethrow_exception(failure_);
  return busy_ == nullptr;
}

void NcclHandles::Abort() {
  if (!watcher_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    Try([] { throw Interrupted(); });
  }
  watcher_.join();
}

void NcclHandles::Close() {
  std::vector<ncclComm_t> sound;
  {
    const std::scoped_lock lock(mutex_);
    if (!failure_ && busy_ == nullptr) sound.swap(handles_);
  }
  Abort();
  // A frozen peer would never take those messages.
  InBackground([device = device_, sound] {
    EndTogether(device, sound, ncclCommDestroy);
  }).wait_for(kCloseLimit);
}

void NcclHandles::Watch() {
  std::unique_lock lock(mutex_);
  while (!failed_.wait_for(lock, kWatchPeriod, [&] { return failure_ != nullptr; })) {
    Try([&] {
      if (interrupted_()) throw Interrupted();
      Poll();
    });
  }
  std::vector<ncclComm_t> handles = std::exchange(handles_, {});
  // An abort first waits for its communicator's launch, which may be behind the others' kernels.
  std::ranges::partition(handles, [&](ncclComm_t handle) { return handle != busy_; });
  lock.unlock();
  EndTogether(device_, handles, ncclCommAbort);
}

// Under the lock, as Poll is.
void NcclHandles::Try(const std::function<void()>& body) {
  if (failure_) return;
  try {
    body();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    failed_.notify_all();
  }
}

void NcclHandles::Poll() {
  ncclResult_t worst = ncclSuccess;
  busy_ = nullptr;
  for (ncclComm_t handle : handles_) {
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t asked = ncclCommGetAsyncError(handle, &state); asked != ncclSuccess)
      state = asked;
    if (state == ncclInProgress) {
      busy_ = handle;
    } else if (state != ncclSuccess) {
      worst = state;
    }
  }
  CheckNccl(worst);
}

}  // namespace muster

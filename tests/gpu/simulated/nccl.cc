// NCCL's interface, over Communicator.
#include <unistd.h>

#include <format>
#include <random>
#include <utility>

#include "tests/gpu/simulated/communicator.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

// Never freed, so that a call after the end is reported.
struct ncclComm : muster::simulated::Communicator {
  using Communicator::Communicator;
  std::atomic<int> callers = 0;
};

namespace muster::simulated {
namespace {

// What ncclGroupEnd will do. A group here has collectives of one communicator, or else ends some.
struct Calls {
  int depth = 0;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Use> uses;
  std::vector<std::function<void()>> collectives;
  std::vector<Move> moves;
  std::vector<ncclComm_t> ending;
};
thread_local Calls calls;

// Held for the length of a call.
class Caller {
 public:
  explicit Caller(ncclComm_t communicator) : communicator_(communicator) {
    if (++communicator->callers > 1 && communicator->released)
      Misuse("a communicator was ended while another thread was calling it");
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() { --communicator_->callers; }

 private:
  ncclComm_t communicator_;
};

void RequireAlive(ncclComm_t communicator) {
  if (communicator->released) Misuse("a communicator was used after its end");
}

size_t WidthOf(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type == ncclFloat64 || type == ncclInt64 || type == ncclUint64 ? 8 : 4;
}

Bytes Buffer(const void* start, size_t bytes, Access access) {
  if (bytes > 0 && !OnCard(start)) Misuse("a collective was given host memory");
  calls.uses.push_back({start, bytes, access});
  return Reach(start, bytes);
}

ncclResult_t InGroup(ncclComm_t communicator, cudaStream_t stream, const auto& add) {
  RequireAlive(communicator);
  if (calls.communicator != nullptr && calls.communicator != communicator)
    Misuse("groups over several communicators aren't simulated");
  ncclGroupStart();
  calls.communicator = communicator;
  calls.stream = stream;
  add();
  return ncclGroupEnd();
}

void Launch(const Calls& group) {
  Communicator& own = *group.communicator;
  if (StickyError() != cudaSuccess) return own.Fail(ncclUnhandledCudaError, "Cuda failure");
  if ((!group.collectives.empty() && !own.ConnectRing()) || !own.ConnectPeers(group.moves)) return;
  ++TheCounts().collectives;
  EnqueueCollective(group.stream, group.uses, [&own, group] {
    for (const auto& collective : group.collectives) collective();
    if (!group.moves.empty()) own.SendAndReceive(group.moves);
    for (const Use& use : group.uses) {
      if (use.access == Access::kWrite) GiveBackZeros(Reach(use.start, use.bytes));
    }
  });
}

ncclResult_t End(ncclComm_t communicator, bool abort) {
  if (communicator == nullptr) return ncclSuccess;
  RequireAlive(communicator);
  communicator->released = true;
  const Caller caller(communicator);
  ncclGroupStart();
  communicator->Stop(abort);
  calls.ending.push_back(communicator);
  return ncclGroupEnd();
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::format("simulated-nccl-{}-{}", getpid(), std::random_device()())
      .copy(id->internal, sizeof *id - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->size != sizeof *config) Misuse("the caller was built with another NCCL's header");
  ncclComm_t own = *communicator = new ncclComm(rank, size, config->blocking != 0);
  const Caller caller(own);
  return own->Submit([own, id] { own->Join(id.internal); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  if (communicator == nullptr) return ncclInvalidArgument;
  const Caller caller(communicator);
  RequireAlive(communicator);
  *state = communicator->State();
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) {
  thread_local std::string text;
  return (text = LastNcclError()).c_str();
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) { return End(communicator, /*abort=*/true); }
ncclResult_t ncclCommDestroy(ncclComm_t communicator) { return End(communicator, /*abort=*/false); }

ncclResult_t ncclGroupStart() {
  ++calls.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--calls.depth > 0) return ncclSuccess;
  const Calls group = std::exchange(calls, {});
  for (ncclComm_t each : group.ending) each->Release();
  if (group.communicator == nullptr) return ncclSuccess;
  const Caller caller(group.communicator);
  return group.communicator->Submit([group] { Launch(group); });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t own, cudaStream_t stream) {
  if (operation != ncclSum ||
      (type != ncclFloat32 && type != ncclFloat64 && type != ncclBfloat16 && type != ncclInt32))
    Misuse("only sums of fp32, fp64 and bfloat16 are simulated");
  return InGroup(own, stream, [&] {
    const size_t bytes = count * WidthOf(type);
    calls.collectives.emplace_back(std::bind_front(&Communicator::AllReduce, own,
                                                   Buffer(from, bytes, Access::kRead),
                                                   Buffer(to, bytes, Access::kWrite), type));
  });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t own, cudaStream_t stream) {
  return InGroup(own, stream, [&] {
    const size_t bytes = count * WidthOf(type);
    calls.collectives.emplace_back(std::bind_front(&Communicator::AllGather, own,
                                                   Buffer(from, bytes, Access::kRead),
                                                   Buffer(to, bytes * own->size, Access::kWrite)));
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t own, cudaStream_t stream) {
  return InGroup(own, stream, [&] {
    const size_t bytes = count * WidthOf(type);
    const bool keeps = own->rank == root && from == to;
    calls.collectives.emplace_back(
        std::bind_front(&Communicator::Broadcast, own, Buffer(from, bytes, Access::kRead),
                        Buffer(to, bytes, keeps ? Access::kRead : Access::kWrite), root));
  });
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t own,
                      cudaStream_t stream) {
  return InGroup(own, stream, [&] {
    calls.moves.push_back({Move::kSend, peer, Buffer(from, count * WidthOf(type), Access::kRead)});
  });
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t own,
                      cudaStream_t stream) {
  return InGroup(own, stream, [&] {
    calls.moves.push_back(
        {Move::kReceive, peer, Buffer(to, count * WidthOf(type), Access::kWrite)});
  });
}

// PyTorch's own process group also needs these three.
ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t own,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, own, stream);
}

ncclResult_t ncclCommCount(ncclComm_t own, int* size) {
  *size = own->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t own, int* rank) {
  *rank = own->rank;
  return ncclSuccess;
}
}

}  // namespace muster::simulated
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

// Stands in for CUDA's runtime and driver, and for cuBLAS. What is missing here reaches the real
// runtime, which then reports that there is no driver.
#include <cuda.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <unordered_map>

#include "tests/gpu/simulated/arguments.h"

namespace muster::simulated {
namespace {

constexpr int kMultiprocessors = 56;
constexpr int kSharedBytes = 48 << 10;

using EventState = std::shared_ptr<Mark>;  // Null until it is recorded.

struct LaunchShape {
  dim3 grid, block;
  size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};
thread_local LaunchShape pushed_shape;
thread_local cudaStream_t blas_stream = nullptr;

std::unordered_map<const void*, const char*>& KernelNames() {
  static auto* const kNames = new std::unordered_map<const void*, const char*>;
  return *kNames;
}

EventState& StateOf(cudaEvent_t event) { return *reinterpret_cast<EventState*>(event); }
int Major() { return static_cast<int>(Setting("SIMULATED_GPU_MAJOR", 6)); }

cudaError_t Wait(cudaStream_t stream) {
  ++TheCounts().waits;
  HostWait(*Record(stream));
  return StickyError();
}

// CUDA loads a kernel at its first launch, and may wait for all running kernels to do so.
void LoadLazily(const void* kernel) {
  static std::mutex mutex;
  static auto* const kLoaded = new std::set<const void*>;
  if (const std::scoped_lock lock(mutex); !kLoaded->insert(kernel).second) return;
  WaitForCard(/*hidden=*/true);
}

int LaunchProduct() {
  ++TheCounts().launches;
  Enqueue(blas_stream, CurrentOperator(), UsesOfOperator());
  return 0;
}

void Download(Bytes to, const void* from, cudaStream_t stream) {
  TheCounts().bytes_downloaded += std::ssize(to);
  const auto staged = std::make_shared<std::string>();
  Enqueue(stream, "a copy", {{from, to.size(), Access::kRead}},
          [staged, bytes = Reach(from, to.size())] { staged->assign(bytes.begin(), bytes.end()); });
  const bool pinned = IsPinned(to.data());
  if (pinned) Seclude(to, true);
  WhenAwaited(stream, [=] {
    if (pinned) Seclude(to, false);
    staged->copy(to.data(), to.size());
  });
  // CUDA waits for a copy into pageable memory, but ATen waits again, and that one is counted.
  if (!pinned) HostWait(*Record(stream));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary(void* /*code*/) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(void** /*code*/, const char* stub, char* /*symbol*/, const char* name) {
  KernelNames()[stub] = name;
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  pushed_shape = {grid, block, shared, stream};
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
  *grid = pushed_shape.grid;
  *block = pushed_shape.block;
  *shared = pushed_shape.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = pushed_shape.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  const char* name = KernelNames().at(kernel);
  if (grid.x == 0 || grid.y > 65535 || grid.z > 65535 || block.x * block.y * block.z > 1024 ||
      shared > kSharedBytes)
    Misuse(std::string("no card can launch this shape of ") + name);
  LoadLazily(kernel);
  ++TheCounts().launches;
  if (std::strstr(name, "6muster3gpu") != nullptr) {
    Enqueue(stream, "one of our kernels", UsesOfOurKernel(name, arguments[0]));
  } else {
    Enqueue(stream, CurrentOperator(), UsesOfOperator());
  }
  return StickyError();
}

// CUDA 13's compiler launches through these two.
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(stub));
  return cudaSuccess;
}
cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *count = visible != nullptr && *visible == 0 ? 0 : 1;
  if (*count == 0) return cudaErrorNoDevice;
  WatchLibTorch();
  return cudaSuccess;
}
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetLastError() { return StickyError(); }
cudaError_t cudaPeekAtLastError() { return StickyError(); }
cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int /*device*/) {
  *card = {};
  std::snprintf(card->name, sizeof card->name, "Simulated GPU");
  card->major = Major();
  card->totalGlobalMem = TotalBytes();
  card->warpSize = 32;
  card->multiProcessorCount = kMultiprocessors;
  card->maxThreadsPerBlock = card->maxThreadsDim[0] = card->maxThreadsDim[1] = 1024;
  card->maxThreadsDim[2] = 64;
  card->maxThreadsPerMultiProcessor = 2048;
  card->maxBlocksPerMultiProcessor = 32;
  card->sharedMemPerBlock = card->sharedMemPerBlockOptin = kSharedBytes;
  card->sharedMemPerMultiprocessor = card->regsPerMultiprocessor = card->regsPerBlock = 65536;
  card->maxGridSize[0] = INT32_MAX;
  card->maxGridSize[1] = card->maxGridSize[2] = 65535;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = 1024;
  if (attribute == cudaDevAttrMultiProcessorCount) *value = kMultiprocessors;
  if (attribute == cudaDevAttrMaxGridDimX) *value = INT32_MAX;
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  *attributes = {.maxThreadsPerBlock = 1024};
  attributes->ptxVersion = attributes->binaryVersion = 10 * Major();
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** start, size_t bytes) {
  *start = Allocate(bytes);
  return *start == nullptr ? cudaErrorMemoryAllocation : StickyError();
}
cudaError_t cudaFree(void* start) {
  if (start == nullptr) return StickyError();
  WaitForCard(/*hidden=*/false);
  Free(start);
  return StickyError();
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = FreeBytes();
  *total = TotalBytes();
  return StickyError();
}
cudaError_t cudaHostAlloc(void** start, size_t bytes, unsigned /*flags*/) {
  WaitForCard(/*hidden=*/true);
  *start = AllocatePinned(bytes);
  return StickyError();
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  if (OnCard(pointer)) attributes->type = cudaMemoryTypeDevice;
  if (IsPinned(pointer)) attributes->type = cudaMemoryTypeHost;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const Bytes target = Reach(to, bytes);
  const Bytes source = Reach(from, bytes);
  if (!OnCard(to)) {
    Download(target, from, stream);
  } else if (OnCard(from) || IsPinned(from)) {
    Enqueue(stream, "a copy", {{from, bytes, Access::kRead}, {to, bytes, Access::kWrite}}, [=] {
      std::memmove(target.data(), source.data(), bytes);
      GiveBackZeros(target);
    });
  } else {
    Enqueue(stream, "a copy", {{to, bytes, Access::kWrite}},
            [=, staged = std::string(source.data(), bytes)] { staged.copy(target.data(), bytes); });
  }
  return StickyError();
}
cudaError_t cudaMemsetAsync(void* start, int value, size_t bytes, cudaStream_t stream) {
  Enqueue(stream, "a memset", {{start, bytes, Access::kWrite}}, [=, all = Reach(start, bytes)] {
    value == 0 ? Zero(all) : static_cast<void>(std::memset(all.data(), value, bytes));
  });
  return StickyError();
}

cudaError_t cudaDeviceSynchronize() {
  ++TheCounts().waits;
  WaitForCard(/*hidden=*/false);
  return StickyError();
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -1;
  return cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  *stream = reinterpret_cast<cudaStream_t>(new int64_t);
  return cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return Wait(stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (StickyError() != cudaSuccess) return StickyError();
  return Query(*Record(stream)) ? cudaSuccess : cudaErrorNotReady;
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (StateOf(event)) StreamWait(stream, StateOf(event));
  return StickyError();
}
cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*,  // NOLINT(google-runtime-int)
                                     cudaGraph_t*, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t*) {
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = reinterpret_cast<cudaEvent_t>(new EventState);
  return cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete &StateOf(event);
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  StateOf(event) = Record(stream);
  return StickyError();
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (StickyError() != cudaSuccess) return StickyError();
  return !StateOf(event) || Query(*StateOf(event)) ? cudaSuccess : cudaErrorNotReady;
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxGetState(CUdevice /*device*/, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&pushed_shape);
  return CUDA_SUCCESS;
}

int cublasCreate_v2(void** handle) {
  *handle = new int64_t;
  return 0;
}
int cublasSetStream_v2(void* /*handle*/, cudaStream_t stream) {
  blas_stream = stream;
  return 0;
}
int cublasGetMathMode(void* /*handle*/, int* mode) { return *mode = 0; }
int cublasSetMathMode() { return 0; }
int cublasSetWorkspace_v2() { return 0; }
int cublasSgemm_v2() { return LaunchProduct(); }
int cublasGemmEx() { return LaunchProduct(); }
}
// NOLINTEND(bugprone-reserved-identifier)
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace muster::simulated

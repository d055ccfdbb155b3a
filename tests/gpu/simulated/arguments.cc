#include "tests/gpu/simulated/arguments.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <cstring>
#include <mutex>

#include "worker/trainer/kernels/cuda/kernels.h"

namespace muster::simulated {
namespace {

struct Operator {
  const char* name;
  std::vector<Use> uses;
};
thread_local std::vector<Operator> operators;

// A block that is handed out again counts as written, so a collective that still has it is found.
void FollowAllocation(const c10::cuda::CUDACachingAllocator::TraceEntry& entry) {
  if (entry.action_ != c10::cuda::CUDACachingAllocator::TraceEntry::ALLOC) return;
  const auto* start = std::bit_cast<const char*>(entry.addr_);
  Enqueue(static_cast<cudaStream_t>(entry.stream_), "the allocator",
          {{start, entry.size_, Access::kWrite}},
          [bytes = Reach(start, entry.size_)] { Zero(bytes); });
}

void AddTensors(const c10::IValue& value, std::vector<Use>& uses) {
  if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) AddTensors(each, uses);
  }
  if (!value.isTensor()) return;
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.defined() || !tensor.is_cuda() || tensor.numel() == 0) return;
  // The allocator exists only once there is a tensor.
  static std::once_flag once;
  std::call_once(once, c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker,
                 FollowAllocation);
  uses.push_back(
      {tensor.const_data_ptr(),
       at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.element_size()),
       Access::kByKernel});
}

using Scanner = std::vector<Use> (*)(const void*);

std::map<std::string, Scanner>& Scanners() {
  static auto* const kScanners = new std::map<std::string, Scanner>;
  return *kScanners;
}

// Only the start of each buffer is known.
template <typename Kernel>
std::vector<Use> PointersIn(const void* argument) {
  Kernel kernel = *static_cast<const Kernel*>(argument);
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&kernel);  // It could hold the remains of an old pointer.
#endif
  std::array<const void*, sizeof kernel / sizeof(void*)> words{};
  std::memcpy(static_cast<void*>(words.data()), &kernel, sizeof words);
  std::vector<Use> uses;
  for (const void* word : words) {
    if (OnCard(word)) uses.push_back({word, 1, Access::kByKernel});
  }
  return uses;
}

// Naming a kernel in a launch is enough to list it when the library loads.
struct Lister {
  template <typename Kernel>
  static inline const bool kListed =
      Scanners().emplace(c10::demangle(typeid(Kernel).name()), PointersIn<Kernel>).second;

  template <typename Kernel>
  static void Launch(int64_t /*blocks*/, const Kernel& /*kernel*/) {
    static_cast<void>(&kListed<Kernel>);
  }
};
[[gnu::used]] const gpu::Kernels<Lister> kAllKernels;

}  // namespace

void WatchLibTorch() {
  static std::once_flag once;
  std::call_once(once, [] {
    const auto enter = [](const at::RecordFunction& call) {
      Operator& own = operators.emplace_back(call.name());
      for (const c10::IValue& input : call.inputs()) AddTensors(input, own.uses);
      return std::unique_ptr<at::ObserverContext>();
    };
    const auto leave = [](const at::RecordFunction&, at::ObserverContext*) {
      operators.pop_back();
    };
    at::addGlobalCallback(at::RecordFunctionCallback(enter, leave)
                              .needsInputs(true)
                              .scopes({at::RecordScope::FUNCTION}));
  });
}

const char* CurrentOperator() { return operators.empty() ? "a kernel" : operators.back().name; }

std::vector<Use> UsesOfOperator() {
  return operators.empty() ? std::vector<Use>() : operators.back().uses;
}

std::vector<Use> UsesOfOurKernel(const char* name, const void* argument) {
  const std::string call = c10::demangle(name);
  const size_t open = call.rfind('(') + 1;
  const auto found = Scanners().find(call.substr(open, call.size() - open - 1));
  if (found == Scanners().end()) Misuse(call + " isn't in kernels/cuda/kernels.h");
  return found->second(argument);
}

}  // namespace muster::simulated

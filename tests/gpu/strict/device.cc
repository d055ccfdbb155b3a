#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <atomic>
#include <bit>
#include <cstring>

#include "tests/gpu/strict/strict_device.h"

namespace muster::strict {
namespace {

// With this bit an address isn't canonical, so the processor refuses it.
constexpr uintptr_t kTag = uintptr_t{1} << 60;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

std::atomic<int64_t> held_bytes = 0;
std::atomic<int64_t> peak_bytes = 0;

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK_WITH(OutOfMemoryError, held_bytes + static_cast<int64_t>(bytes) <= TotalBytes(),
                     "the strict device is out of memory");
    auto* block = new Block{c10::GetCPUAllocator()->allocate(bytes), static_cast<int64_t>(bytes)};
    peak_bytes = std::max<int64_t>(peak_bytes, held_bytes += block->bytes);
    // As a float this is not a number, and as an index it is out of range.
    if (bytes > 0) std::memset(block->memory.get(), 0xff, bytes);
    const uintptr_t address = std::bit_cast<uintptr_t>(block->memory.get()) | kTag;
    return {std::bit_cast<void*>(address), block, Release, at::Device(kType, 0)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(Reach(to), Reach(from), bytes);
  }

 private:
  struct Block {
    c10::DataPtr memory;
    int64_t bytes;
  };

  static void Release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    held_bytes -= block->bytes;
  }
};
Allocator allocator;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(at::DeviceIndex /*index*/) const override { return true; }
  at::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};

at::Tensor Empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<at::Device>, std::optional<bool>,
                 std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, c10::dtype_or_default(type), format);
}

at::Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides,
                        std::optional<at::ScalarType> type, std::optional<at::Layout>,
                        std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys,
                                           c10::dtype_or_default(type));
}

// Only an empty tensor, which stands for a result, is ever given another size.
const at::Tensor& Resize(const at::Tensor& tensor, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() != sizes) {
    TORCH_INTERNAL_ASSERT(tensor.numel() == 0);
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(tensor.new_empty(sizes).storage());
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen sets this signature.
}

at::Tensor CopyFrom(const at::Tensor& from, const at::Tensor& to, bool /*non_blocking*/) {
  (to.is_cpu() ? to : OnHost(to)).copy_(from.is_cpu() ? from : OnHost(from));
  return to;
}

// Runs the CPU's kernel on the same memory, and moves what it allocates to the device.
void Fallback(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  struct Lent {
    at::Tensor own, on_host;
  };
  std::vector<Lent> lent;
  const auto lend = [&](const at::Tensor& tensor) {
    // As on a real GPU, the host may give a single number.
    if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0)) return tensor;
    TORCH_CHECK(!tensor.is_cpu(), op.schema().name(), " was given tensors on two devices");
    return lent.emplace_back(tensor, OnHost(tensor)).on_host;
  };
  for (c10::IValue& value : std::span(*stack).last(op.schema().arguments().size())) {
    if (value.isTensor()) {
      value = lend(value.toTensor());
    } else if (value.isDevice()) {
      value = at::Device(at::kCPU);
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      const c10::impl::GenericList list = value.toList().copy();
      for (size_t i = 0; i < list.size(); ++i) {
        if (list.get(i).isTensor()) list.set(i, lend(list.get(i).toTensor()));
      }
      value = list;
    }
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  for (c10::IValue& value : std::span(*stack).last(op.schema().returns().size())) {
    TORCH_CHECK(!value.isTensorList(), op.schema().name(), " needs a kernel for the strict device");
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const at::Tensor result = value.toTensor();
    const auto given =
        std::ranges::find_if(lent, [&](const Lent& each) { return each.on_host.is_same(result); });
    if (given == lent.end()) {
      value = result.to(at::Device(kType, 0));
    } else {
      if (given->own.numel() == 0) CopyFrom(result, Resize(given->own, result.sizes(), {}), false);
      value = given->own;
    }
  }
}

}  // namespace

int64_t TotalBytes() {
  static const char* const kText = std::getenv("STRICT_DEVICE_MEMORY");
  static const int64_t kBytes = kText == nullptr ? 12'790'923'264 : std::stoll(kText);
  return kBytes;
}

int64_t PeakBytes() { return peak_bytes; }

void* Reach(const void* pointer) {
  const auto address = std::bit_cast<uintptr_t>(pointer);
  TORCH_CHECK(address == 0 || (address & kTag) != 0, "the device was given the host's memory");
  return std::bit_cast<void*>(address & ~kTag);
}

at::Tensor OnHost(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.device().type() == kType, "the device was given a tensor of the host's");
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.dtype());
  return at::from_blob(
      Reach(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
      [storage = tensor.storage()](void*) {}, at::dtype(tensor.dtype()));
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  c10::register_privateuse1_backend("strict");
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(kType, &allocator);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&Fallback>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", Empty);
  library.impl("empty_strided", EmptyStrided);
  library.impl("resize_", Resize);
  library.impl("_copy_from", CopyFrom);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
}

C10_REGISTER_GUARD_IMPL(PrivateUse1, c10::impl::NoOpDeviceGuardImpl<kType>);

}  // namespace muster::strict

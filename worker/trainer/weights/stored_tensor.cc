#include "worker/trainer/weights/stored_tensor.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <array>
#include <tuple>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

using SharedFile = std::shared_ptr<const MappedFile>;

void LetGoOfFile(void* file) { delete static_cast<SharedFile*>(file); }

}  // namespace

at::Tensor ViewStoredTensor(const StoredTensor& stored, std::string_view bytes,
                            const SharedFile& file) {
  const auto require = [](bool holds) {
    if (!holds) FailInvalid("a tensor's shape doesn't fit its data");
  };
  const auto element = static_cast<int64_t>(at::elementSize(stored.type));
  const int64_t capacity = std::ssize(bytes) / element;
  std::vector<int64_t> strides = stored.strides.value_or(stored.shape);
  require(strides.size() == stored.shape.size() && stored.offset >= 0);
  int64_t count = 1;
  int64_t last = stored.offset;
  for (size_t i = strides.size(); i-- > 0;) {
    if (!stored.strides) strides[i] = count;
    int64_t reach = 0;
    require(stored.shape[i] >= 0 && strides[i] >= 0 &&
            !__builtin_mul_overflow(count, stored.shape[i], &count) &&
            !__builtin_mul_overflow(stored.shape[i] - 1, strides[i], &reach) &&
            !__builtin_add_overflow(last, reach, &last));
  }
  if (count == 0) return at::empty({0}, at::dtype(stored.type));
  require(last < capacity && count < int64_t{1} << 48);

  // Readers map files copy-on-write, so a write would be harmless.
  void* data = const_cast<char*>(bytes.data());
  const at::Tensor storage = at::for_blob(data, {capacity})
                                 .context(new SharedFile(file), LetGoOfFile)
                                 .options(at::dtype(stored.type))
                                 .make_tensor();
  return (file ? storage : storage.clone()).as_strided(stored.shape, strides, stored.offset);
}

void VisitStoredRows(const at::Tensor& stored,
                     const std::function<void(int64_t first, const at::Tensor& rows)>& visit) {
  if (stored.numel() == 0) return;
  const auto* file = stored.storage().data_ptr().cast_context<SharedFile>(LetGoOfFile);
  const int64_t at_once = 1 + (int64_t{1} << 22) / std::max<int64_t>(stored.stride(0), 1);
  for (int64_t first = 0; first < stored.size(0); first += at_once) {
    visit(first, stored.slice(0, first, first + at_once));
    if (file != nullptr) (*file)->ReleasePages();
  }
}

void CopyStored(const at::Tensor& stored, const at::Tensor& to) {
  VisitStoredRows(stored, [&](int64_t first, const at::Tensor& rows) {
    to.narrow(0, first, rows.size(0)).copy_(rows);
  });
}

at::ScalarType ScalarTypeNamed(std::string_view name) {
  constexpr std::array<std::tuple<std::string_view, std::string_view, at::ScalarType>, 10> kTypes =
      {{
          {"F32", "FloatStorage", at::kFloat},
          {"F16", "HalfStorage", at::kHalf},
          {"BF16", "BFloat16Storage", at::kBFloat16},
          {"F64", "DoubleStorage", at::kDouble},
          {"I64", "LongStorage", at::kLong},
          {"I32", "IntStorage", at::kInt},
          {"I16", "ShortStorage", at::kShort},
          {"I8", "CharStorage", at::kChar},
          {"U8", "ByteStorage", at::kByte},
          {"BOOL", "BoolStorage", at::kBool},
      }};
  for (const auto& [safetensors, pytorch, type] : kTypes) {
    if (name == safetensors || name == pytorch) return type;
  }
  FailInvalid("it holds tensors of the unsupported type {}", Quoted(name));
}

}  // namespace muster

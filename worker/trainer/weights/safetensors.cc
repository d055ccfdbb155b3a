#include "worker/trainer/weights/safetensors.h"

#include "common/base/error.h"
#include "common/models/safetensors_header.h"

namespace muster {

TensorMap ReadSafetensors(const fs::path& path) {
  const auto file = std::make_shared<MappedFile>(path);
  TensorMap tensors;
  for (const auto& [name, entry] : ParseSafetensors(file->bytes())) {
    tensors[name] = ViewStoredTensor({ScalarTypeNamed(entry.type), entry.shape}, entry.bytes, file);
    if (tensors[name].nbytes() != entry.bytes.size())
      FailInvalid("a tensor's shape doesn't fit its data");
  }
  return tensors;
}

const char* StoredTypeOf(const at::Tensor& tensor) {
  Check(tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kBFloat16);
  return tensor.scalar_type() == at::kFloat ? "F32" : "BF16";
}

void WriteSafetensors(const TensorMap& tensors, const std::function<void(std::string_view)>& sink) {
  const std::string_view type = tensors.empty() ? "F32" : StoredTypeOf(tensors.begin()->second);
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& [name, tensor] : tensors) {
    Check(StoredTypeOf(tensor) == type && tensor.is_contiguous());
    shapes[name] = tensor.sizes().vec();
  }
  sink(SafetensorsHeader(shapes, type));
  for (const auto& [name, tensor] : tensors) WriteElements(tensor, sink);
}

void WriteElements(const at::Tensor& tensor, const std::function<void(std::string_view)>& sink) {
  for (const at::Tensor& piece : tensor.view(-1).split(int64_t{1} << 20)) {
    const at::Tensor on_host = piece.cpu();
    sink({static_cast<const char*>(on_host.const_data_ptr()), on_host.nbytes()});
  }
}

}  // namespace muster

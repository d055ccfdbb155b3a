#pragma once

#include <functional>
#include <string_view>

#include "common/os/files.h"
#include "worker/trainer/weights/stored_tensor.h"

namespace muster {

// The tensors are views of the mapped file. Throws kInvalid with the cause alone.
TensorMap ReadSafetensors(const fs::path& path);

// "F32" or "BF16".
const char* StoredTypeOf(const at::Tensor& tensor);

// Takes contiguous tensors on any device, all fp32 or all bfloat16. Equal tensors give equal bytes.
void WriteSafetensors(const TensorMap& tensors, const std::function<void(std::string_view)>& sink);
// Only the elements, as they follow such a file's header.
void WriteElements(const at::Tensor& tensor, const std::function<void(std::string_view)>& sink);

}  // namespace muster

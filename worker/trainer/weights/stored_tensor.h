// What the readers of tensor files share.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/files.h"

namespace muster {

using TensorMap = std::map<std::string, at::Tensor>;

// A tensor as a file describes it. Nothing here has been checked.
struct StoredTensor {
  at::ScalarType type = at::kFloat;
  std::vector<int64_t> shape;
  std::optional<std::vector<int64_t>> strides;  // Row-major if absent.
  int64_t offset = 0;                           // In elements.
};

// A view of `bytes`, which are in `file`; with no file, a copy. Throws kInvalid if any element lies
// outside them. The view may be unaligned, which x86-64 allows.
at::Tensor ViewStoredTensor(const StoredTensor& stored, std::string_view bytes,
                            const std::shared_ptr<const MappedFile>& file);

// Gives `visit` a run of rows at a time. The pages of a file stay in memory only for that long, so
// reading a part of a model never takes as much as the whole.
void VisitStoredRows(const at::Tensor& stored,
                     const std::function<void(int64_t first, const at::Tensor& rows)>& visit);
void CopyStored(const at::Tensor& stored, const at::Tensor& to);

// By safetensors' name ("F32") or PyTorch's ("FloatStorage"). Throws kInvalid for any other.
at::ScalarType ScalarTypeNamed(std::string_view name);

}  // namespace muster

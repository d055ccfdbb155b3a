// A GPU's libraries pick their order of additions by how their operands are aligned. Where some
// rows of a matrix must give the same bits wherever they lie in it, they go through these.
#pragma once

#include <ATen/core/Tensor.h>

namespace muster {

// A copy only on a GPU, and only if the matrix's width leaves some of its rows unaligned.
inline at::Tensor AlignedRows(const at::Tensor& rows) {
  constexpr int64_t kAlignment = 16;  // In elements.
  return rows.is_cpu() || rows.stride(0) % kAlignment == 0 ? rows : rows.clone();
}

// Has `change` work on such rows.
void ChangeAlignedRows(const at::Tensor& rows, const auto& change) {
  at::Tensor aligned = AlignedRows(rows);
  change(aligned);
  if (!aligned.is_same(rows)) rows.copy_(aligned);
}

}  // namespace muster

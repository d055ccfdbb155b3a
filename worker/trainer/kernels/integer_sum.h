// Sums in 32-bit integers, which are the same in whatever order their terms come.
#pragma once

#include <ATen/core/Tensor.h>

namespace muster {

// As IntegerArgs in backend.h. The tensors are contiguous.
struct IntegerSum {
  at::Tensor sums;
  float scale = 0;
  at::Tensor peaks;

  void Add(const at::Tensor& x) const;
  // Adds aᵀ × b, as at most TermsInProduct(their rows) terms.
  void AddTransposedProduct(const at::Tensor& a, const at::Tensor& b) const;
  static int64_t TermsInProduct(int64_t rows);
};

}  // namespace muster

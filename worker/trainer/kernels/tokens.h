// Kernels over a vocabulary.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace muster {

// Each token's cross-entropy. Unless the scale is 0, the logits become the gradient of scale × the
// sum of those, or with `smoothing`, of the loss that PyTorch's label_smoothing gives.
at::Tensor CrossEntropy(const at::Tensor& logits_tv, const at::Tensor& labels_t,
                        double gradient_scale, double smoothing = 0);

// table[ids[t]] += rows[t], in a fixed order. A row of a bfloat16 table is rounded only once.
void AddRows(const at::Tensor& table_vd, const at::Tensor& ids_t, const at::Tensor& rows_td);

// Both are [rows, choices], on the host.
struct Choices {
  at::Tensor log_probabilities;
  at::Tensor tokens;
};

// The `count` likeliest tokens of each row, best first.
Choices LikeliestTokens(const at::Tensor& logits_rv, int64_t count);

}  // namespace muster

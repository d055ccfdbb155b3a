#include "worker/trainer/parallel/block_logits.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "worker/trainer/kernels/aligned_rows.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/tokens.h"

namespace muster {

// Every block starts equally aligned, since cuBLAS also picks its order of additions by that.
int64_t BlockLogits::BufferSize(VocabularyBlocks all, int64_t blocks, int64_t tokens) {
  constexpr int64_t kAlignment = 64;
  return blocks * (((all.rows / all.count + 1) * tokens / kAlignment + 1) * kAlignment);
}

BlockLogits::BlockLogits(const VocabularyWeights& weights, Extent blocks,
                         const at::Tensor& hidden_td, std::span<const int64_t> labels,
                         HeadObjective objective, at::Tensor buffer)
    : weights_(weights),
      all_(weights.matrix_vd.info().shape[0], /*by_parcel=*/true),
      blocks_(blocks),
      hidden_td_(AlignedRows(hidden_td)),
      labels_(labels.begin(), labels.end()),
      objective_(objective),
      buffer_(std::move(buffer)) {
  if (blocks_.size() == 0) return;
  places_bt_ = Indices(/*flat=*/true);
  const at::Tensor columns_bt = Indices(/*flat=*/false);
  std::vector<at::Tensor> found;
  for (int64_t i = 0; i < blocks_.size(); ++i) {
    const Extent rows = HeldRows(blocks_.begin + i);
    const at::Tensor logits_tv = LogitsOf(blocks_.begin + i);
    MultiplyInto(logits_tv, hidden_td_, AlignedRows(rows.In(weights_.matrix_vd.Weight())).t(),
                 Precision::kFp32);
    weights_.AddBiasAndCap(logits_tv, rows);
    if (objective_.scale != 0) slopes_.push_back(weights_.SlopesAt(logits_tv));
    found.push_back(logits_tv.view(-1).index_select(0, places_bt_[i]));
    found.push_back(CrossEntropy(logits_tv, columns_bt[i], objective_.scale));
  }
  const at::Tensor table =
      at::stack(found).cpu().unflatten(0, {-1, 2}).transpose(1, 2).contiguous();
  summaries_.assign(static_cast<const char*>(table.const_data_ptr()), table.nbytes());
}

Extent BlockLogits::HeldRows(int64_t block) const {
  const Extent rows = all_.RowsOf(block);
  const int64_t first = weights_.matrix_vd.info().held.rows.begin;
  return {rows.begin - first, rows.end - first};
}

at::Tensor BlockLogits::LogitsOf(int64_t block) const {
  const int64_t tokens = std::ssize(labels_);
  const int64_t width = all_.RowsOf(block).size();
  return buffer_.narrow(0, BufferSize(all_, block - blocks_.begin, tokens), tokens * width)
      .view({tokens, width});
}

at::Tensor BlockLogits::Indices(bool flat) const {
  std::vector<int64_t> indices;
  for (int64_t block = blocks_.begin; block < blocks_.end; ++block) {
    const Extent rows = all_.RowsOf(block);
    for (int64_t token = 0; token < std::ssize(labels_); ++token) {
      indices.push_back(std::clamp(labels_[token], rows.begin, rows.end - 1) - rows.begin +
                        (flat ? token * rows.size() : 0));
    }
  }
  return Upload(indices, buffer_.device()).view({blocks_.size(), -1});
}

std::vector<double> BlockLogits::Combine(const std::string& all_summaries) {
  const int64_t tokens = std::ssize(labels_);
  std::vector<Summary> summaries(all_.count * tokens);
  TORCH_INTERNAL_ASSERT(all_summaries.size() == summaries.size() * sizeof(Summary));
  std::memcpy(summaries.data(), all_summaries.data(), all_summaries.size());
  const at::Tensor for_backward = at::empty({2, blocks_.size(), tokens});
  auto out = for_backward.accessor<float, 3>();
  const double spread = objective_.smoothing / static_cast<double>(all_.rows);
  std::vector<double> losses;
  for (int64_t token = 0; token < tokens; ++token) {
    const auto logit = [&](int64_t block) -> double {
      return summaries[block * tokens + token].logit;
    };
    const auto log_sum_of = [&](int64_t block) {
      return logit(block) + summaries[block * tokens + token].loss;
    };
    double most = -HUGE_VAL;
    int64_t of_label = 0;
    for (int64_t block = 0; block < all_.count; ++block) {
      most = std::max(most, log_sum_of(block));
      if (all_.RowsOf(block).Has(labels_[token])) of_label = block;
    }
    double sum = 0;
    for (int64_t block = 0; block < all_.count; ++block) sum += std::exp(log_sum_of(block) - most);
    const double log_sum = most + std::log(sum);
    losses.push_back(log_sum - logit(of_label));
    for (int64_t block = blocks_.begin; block < blocks_.end; ++block) {
      const double wanted = spread + (block == of_label ? 1 - objective_.smoothing : 0);
      out[0][block - blocks_.begin][token] =
          static_cast<float>(std::exp(log_sum_of(block) - log_sum));
      out[1][block - blocks_.begin][token] =
          static_cast<float>((std::exp(logit(block) - log_sum) - wanted) * objective_.scale);
    }
  }
  if (objective_.scale != 0 && blocks_.size() > 0) {
    const at::Tensor uploaded = Upload(for_backward, buffer_.device());
    factors_bt_ = uploaded[0];
    at_labels_bt_ = uploaded[1];
  }
  return losses;
}

void BlockLogits::Backward(const IntegerSum& hidden_gradient_td, bool with_matrix) const {
  const double spread = objective_.scale * objective_.smoothing / static_cast<double>(all_.rows);
  for (int64_t i = 0; i < blocks_.size(); ++i) {
    const int64_t block = blocks_.begin + i;
    const at::Tensor gradient_tv = LogitsOf(block).mul_(factors_bt_[i].unsqueeze(1));
    if (spread != 0) gradient_tv.sub_(spread);
    gradient_tv.view(-1).index_copy_(0, places_bt_[i], at_labels_bt_[i]);
    if (slopes_[i].defined()) gradient_tv.mul_(slopes_[i]);
    hidden_gradient_td.Add(Multiply(gradient_tv,
                                    AlignedRows(HeldRows(block).In(weights_.matrix_vd.Weight())),
                                    Precision::kFp32));
    if (with_matrix) AddMatrixGradient(block);
  }
}

void BlockLogits::AddMatrixGradient(int64_t block) const {
  const at::Tensor gradient_vd = weights_.matrix_vd.Gradient();
  if (!gradient_vd.defined()) return;
  ChangeAlignedRows(HeldRows(block).In(gradient_vd), [&](at::Tensor& rows) {
    AddProduct(rows, LogitsOf(block).t(), hidden_td_, Precision::kFp32);
  });
}

void BlockLogits::AddMatrixGradient() const {
  for (int64_t block = blocks_.begin; block < blocks_.end; ++block) AddMatrixGradient(block);
}

}  // namespace muster

#include "worker/trainer/layers/logits.h"

#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <utility>

#include "worker/trainer/kernels/portable_math.h"

namespace muster {

VocabularyWeights::VocabularyWeights(Parameters& parameters, VocabularyInfo info)
    : table_vd(parameters.Declare(std::move(info.embedding))),
      matrix_vd(info.head ? parameters.Declare(std::move(*info.head)) : table_vd),
      cap(info.logit_cap) {
  if (info.logit_bias) bias_1v = parameters.Declare(std::move(*info.logit_bias));
}

void VocabularyWeights::AddBiasAndCap(const at::Tensor& products_tv, Extent rows) const {
  if (bias_1v) products_tv.add_(bias_1v->Weight().slice(1, rows.begin, rows.end));
  if (cap > 0) CapInPlace(products_tv, cap);
}

at::Tensor VocabularyWeights::SlopesAt(const at::Tensor& logits_tv) const {
  return cap > 0 ? logits_tv.square().div_(-cap * cap).add_(1) : at::Tensor();
}

// The backward pass of a cap needs its slopes beside the logits.
int64_t LogitMaker::TokensInChunk(const VocabularyWeights& weights, int64_t elements,
                                  int64_t columns) {
  return std::clamp<int64_t>(elements / columns / (weights.cap > 0 ? 2 : 1), 1, 1024);
}

LogitMaker::LogitMaker(const VocabularyWeights& weights, Precision precision, int64_t elements,
                       int64_t columns, Form form)
    : weights_(weights),
      precision_(precision),
      form_(weights.cap > 0 ? Form::kPlain : form),
      most_(TokensInChunk(weights, elements, columns)) {}

void LogitMaker::Fill(const at::Tensor& logits_tv, const at::Tensor& hidden_td) const {
  matrix_vd().Project(logits_tv, hidden_td, precision_);
  weights_.AddBiasAndCap(logits_tv, {0, logits_tv.size(1)});
}

at::Tensor LogitMaker::Whole(const at::Tensor& hidden_td) const {
  at::Tensor logits_tv = hidden_td.new_empty({hidden_td.size(0), matrix_vd().Weight().size(0)});
  Fill(logits_tv, hidden_td);
  return logits_tv;
}

void LogitMaker::ForEachChunk(const at::Tensor& hidden_td, const Visit& visit) {
  if (const int64_t columns = matrix_vd().Weight().size(0); !buffer_tv_.defined()) {
    buffer_tv_ = form_ == Form::kPlain || hidden_td.is_cpu()
                     ? hidden_td.new_empty({most_, columns}, at::kFloat)
                     : hidden_td
                           .new_empty({most_, (columns + 7) / 8 * 8},
                                      OperandType(precision_, hidden_td.device()))
                           .narrow(1, 0, columns);
  }
  // The first takes the remainder, so that as much as possible can be put off with the last.
  for (Extent tokens{0, (hidden_td.size(0) + most_ - 1) % most_ + 1};
       tokens.end <= hidden_td.size(0); tokens = {tokens.end, tokens.end + most_}) {
    const at::Tensor logits_tv = buffer_tv_.narrow(0, 0, tokens.size());
    Fill(logits_tv, tokens.In(hidden_td));
    visit(tokens, logits_tv);
  }
}

at::Tensor LogitMaker::WithBackward(const at::Tensor& hidden_td, HeadObjective objective,
                                    const Visit& visit, const std::function<void()>& on_gradients) {
  // The matrix comes first, so that its gradient can travel during all the rest.
  return Backward(hidden_td, objective, visit, [&](const std::function<void()>& work, bool last) {
    work();
    if (last) on_gradients();
  });
}

at::Tensor LogitMaker::WithBackwardPutOff(const at::Tensor& hidden_td, HeadObjective objective,
                                          const Visit& visit, std::function<void()>& rest) {
  return Backward(hidden_td, objective, visit, [&](std::function<void()> work, bool last) {
    if (!last) return work();
    rest = std::move(work);
  });
}

std::shared_ptr<SparseGradient> LogitMaker::Sparse(const at::Tensor& gradient_tv,
                                                   HeadObjective objective) const {
  if (objective.sparse == nullptr) return nullptr;
  const auto vocabulary = static_cast<double>(matrix_vd().info().shape[0]);
  auto sparse = std::make_shared<SparseGradient>(
      gradient_tv, objective.scale, objective.scale * objective.smoothing / vocabulary);
  const auto entries = static_cast<double>(gradient_tv.numel());
  const auto kept = static_cast<double>(sparse->CountKept());
  objective.sparse->entries += entries;
  objective.sparse->kept += kept;
  return kept <= entries * SparseGradient::BreakEven(gradient_tv.device(), precision_) ? sparse
                                                                                       : nullptr;
}

at::Tensor LogitMaker::Backward(const at::Tensor& hidden_td, HeadObjective objective,
                                const Visit& visit,
                                const std::function<void(std::function<void()>, bool)>& add) {
  at::Tensor hidden_gradient_td = at::empty_like(hidden_td);
  const at::ScalarType type = OperandType(precision_, hidden_td.device());
  const at::Tensor rounded_td = hidden_td.to(type);
  ForEachChunk(rounded_td, [&](Extent tokens, const at::Tensor& x_tv) {
    const at::Tensor slopes_tv = weights_.SlopesAt(x_tv);
    visit(tokens, x_tv);
    if (slopes_tv.defined()) x_tv.mul_(slopes_tv);
    const std::shared_ptr<SparseGradient> sparse = Sparse(x_tv, objective);
    const at::Tensor rounded_tv = sparse ? at::Tensor() : x_tv.to(type);
    add(
        [this, sparse, rounded_tv, chunk_td = tokens.In(rounded_td)] {
          at::Tensor gradient_vd = matrix_vd().Gradient();
          if (!gradient_vd.defined()) return;
          sparse ? sparse->AddTransposedTimes(gradient_vd, chunk_td)
                 : AddProduct(gradient_vd, rounded_tv.t(), chunk_td, precision_);
        },
        tokens.end == hidden_td.size(0));
    const at::Tensor matrix = matrix_vd().Operand(precision_);
    if (sparse) {
      tokens.In(hidden_gradient_td).copy_(sparse->Times(matrix));
    } else {
      MultiplyInto(tokens.In(hidden_gradient_td), rounded_tv, matrix, precision_);
    }
  });
  return hidden_gradient_td;
}

}  // namespace muster

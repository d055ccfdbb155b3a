#include "worker/trainer/layers/operations.h"

#include <ATen/ops/empty_like.h>

#include <utility>

#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

class DenseLinear final : public Linear {
 public:
  DenseLinear(Parameters::Handle matrix, Precision precision)
      : matrix_(matrix), precision_(precision) {}

  at::Tensor Forward(const at::Tensor& x) const override {
    return Multiply(x, matrix_.Weight().t(), precision_);
  }

  void Backward(const at::Tensor& x, const at::Tensor& out_gradient,
                at::Tensor& x_gradient) const override {
    if (at::Tensor gradient = matrix_.Gradient(); gradient.defined())
      AddProduct(gradient, out_gradient.t(), x, precision_);
    AddProduct(x_gradient, out_gradient, matrix_.Weight(), precision_);
  }

 private:
  Parameters::Handle matrix_;
  Precision precision_;
};

class DenseEmbedding final : public Embedding {
 public:
  explicit DenseEmbedding(Parameters::Handle table_vd) : table_vd_(table_vd) {}

  at::Tensor Forward(const at::Tensor& ids_t) const override {
    return table_vd_.Weight().index_select(0, ids_t).to(at::kFloat);
  }

  void Backward(const at::Tensor& ids_t, const at::Tensor& out_gradient_td) const override {
    if (const at::Tensor gradient_vd = table_vd_.Gradient(); gradient_vd.defined())
      AddRows(gradient_vd, ids_t, out_gradient_td);
  }

 private:
  Parameters::Handle table_vd_;
};

// Takes a chunk of tokens at a time. Its logits are computed once, and become their own gradient in
// the same buffer.
class ChunkedHead final : public Head {
 public:
  ChunkedHead(Parameters::Handle matrix_vd, Precision precision, LogitChunks chunks)
      : matrix_vd_(matrix_vd), precision_(precision), chunks_(std::move(chunks)) {}

  at::Tensor Losses(const at::Tensor& hidden_td, const at::Tensor& labels_t) override {
    return ByChunks(hidden_td, labels_t, 0, [](Extent, const at::Tensor&) {});
  }

  Output LossAndGradients(const at::Tensor& hidden_td, const at::Tensor& labels_t, double scale,
                          const std::function<void()>& on_gradients) override {
    const TraceSpan span("head");
    Output out{.hidden_gradient_td = at::empty_like(hidden_td)};
    at::Tensor gradient_vd = matrix_vd_.Gradient();
    const at::Tensor losses_t =
        ByChunks(hidden_td, labels_t, scale, [&](Extent tokens, const at::Tensor& gradient_tv) {
          // The matrix first, so that its gradient can travel during all the rest.
          if (gradient_vd.defined())
            AddProduct(gradient_vd, gradient_tv.t(), tokens.In(hidden_td), precision_);
          if (tokens.end == hidden_td.size(0)) on_gradients();
          MultiplyInto(tokens.In(out.hidden_gradient_td), gradient_tv, matrix_vd_.Weight(),
                       precision_);
        });
    out.loss = losses_t.sum(at::kDouble);
    return out;
  }

  at::Tensor Logits(const at::Tensor& hidden_td) const override {
    return Multiply(hidden_td, matrix_vd_.Weight().t(), precision_);
  }

 private:
  at::Tensor ByChunks(const at::Tensor& hidden_td, const at::Tensor& labels_t, double scale,
                      const std::function<void(Extent, const at::Tensor&)>& after_each) {
    at::Tensor losses_t = hidden_td.new_empty({hidden_td.size(0)});
    chunks_.ForEach(
        hidden_td, matrix_vd_.Weight(), precision_,
        [&](Extent tokens, const at::Tensor& logits_tv) {
          tokens.In(losses_t).copy_(CrossEntropy(logits_tv, tokens.In(labels_t), scale));
          after_each(tokens, logits_tv);
        });
    return losses_t;
  }

  Parameters::Handle matrix_vd_;
  Precision precision_;
  LogitChunks chunks_;
};

}  // namespace

std::array<Parameters::Handle, 2> DeclareVocabulary(Parameters& parameters, ParameterInfo embedding,
                                                    std::optional<ParameterInfo> head) {
  embedding.sparse = head.has_value();
  const Parameters::Handle table = parameters.Declare(std::move(embedding));
  return {table, head ? parameters.Declare(std::move(*head)) : table};
}

void LogitChunks::ForEach(const at::Tensor& hidden_td, const at::Tensor& matrix_vd,
                          Precision precision,
                          const std::function<void(Extent, const at::Tensor&)>& visit) {
  if (!buffer_tv_.defined()) buffer_tv_ = hidden_td.new_empty({most_, matrix_vd.size(0)});
  // Of equal sizes, since even a small chunk reads the whole matrix.
  const int64_t chunks = (hidden_td.size(0) + most_ - 1) / most_;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const Extent tokens = Extent{0, hidden_td.size(0)}.Part(chunk, chunks);
    const at::Tensor logits_tv = buffer_tv_.narrow(0, 0, tokens.size());
    MultiplyInto(logits_tv, tokens.In(hidden_td), matrix_vd.t(), precision);
    visit(tokens, logits_tv);
  }
}

std::unique_ptr<Linear> DenseOperations::MakeLinear(Parameters& parameters,
                                                    ParameterInfo info) const {
  const Precision precision =
      info.overflows_fp16 && precision_ == Precision::kFp16 ? Precision::kFp32 : precision_;
  return std::make_unique<DenseLinear>(parameters.Declare(std::move(info)), precision);
}

Vocabulary DenseOperations::MakeVocabulary(Parameters& parameters, ParameterInfo embedding,
                                           std::optional<ParameterInfo> head) const {
  const int64_t size = embedding.shape[0];
  const auto [table, matrix] = DeclareVocabulary(parameters, std::move(embedding), std::move(head));
  return {std::make_unique<DenseEmbedding>(table),
          std::make_unique<ChunkedHead>(matrix, precision_, LogitChunks(logits_at_once_, size)),
          size};
}

}  // namespace muster

#include "worker/trainer/layers/operations.h"

#include <utility>

#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

class DenseLinear final : public Linear {
 public:
  DenseLinear(Parameters::Handle matrix, Precision precision)
      : matrix_(matrix), precision_(precision) {}

  Precision precision() const override { return precision_; }

  at::Tensor Forward(const at::Tensor& x, const Dropout& /*dropout*/,
                     at::ScalarType type) const override {
    at::Tensor out = x.new_empty({x.size(0), matrix_.rows()}, type);
    matrix_.Project(out, x, precision_);
    return out;
  }

  void Backward(const at::Tensor& x, const Dropout& /*dropout*/, const at::Tensor& out_gradient,
                at::Tensor& x_gradient, at::ScalarType type) const override {
    const at::Tensor rounded = out_gradient.to(OperandType(precision_, x.device()));
    matrix_.AddMatrixGradient(x, rounded, precision_);
    matrix_.AddInputGradient(x_gradient, rounded, precision_, type);
  }

  std::unique_ptr<Linear> JoinedWith(const Linear& next) const override {
    const auto* dense = dynamic_cast<const DenseLinear*>(&next);
    if (dense == nullptr || dense->precision_ != precision_) return nullptr;
    const std::optional<Parameters::Handle> joined = matrix_.JoinedWith(dense->matrix_);
    return joined ? std::make_unique<DenseLinear>(*joined, precision_) : nullptr;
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
  explicit ChunkedHead(LogitMaker logits) : logits_(std::move(logits)) {}

  at::Tensor Losses(const at::Tensor& hidden_td, const at::Tensor& labels_t) override {
    at::Tensor losses_t = hidden_td.new_empty({hidden_td.size(0)});
    logits_.ForEachChunk(hidden_td, LossesInto(losses_t, labels_t, {}));
    return losses_t;
  }

  Output LossAndGradients(const at::Tensor& hidden_td, const at::Tensor& labels_t,
                          Objective objective, const std::function<void()>& on_gradients) override {
    const TraceSpan span("head");
    const at::Tensor losses_t = hidden_td.new_empty({hidden_td.size(0)});
    const at::Tensor gradient_td = logits_.WithBackward(
        hidden_td, objective, LossesInto(losses_t, labels_t, objective), on_gradients);
    return {losses_t.sum(at::kDouble), gradient_td};
  }

  at::Tensor Logits(const at::Tensor& hidden_td) const override { return logits_.Whole(hidden_td); }

 private:
  static LogitMaker::Visit LossesInto(const at::Tensor& losses_t, const at::Tensor& labels_t,
                                      Objective objective) {
    return [=](Extent tokens, const at::Tensor& logits_tv) {
      tokens.In(losses_t).copy_(
          CrossEntropy(logits_tv, tokens.In(labels_t), objective.scale, objective.smoothing));
    };
  }

  LogitMaker logits_;
};

}  // namespace

std::unique_ptr<Linear> DenseOperations::MakeLinear(Parameters& parameters,
                                                    ParameterInfo info) const {
  const Precision precision =
      info.overflows_fp16 && precision_ == Precision::kFp16 ? Precision::kFp32 : precision_;
  return std::make_unique<DenseLinear>(parameters.Declare(std::move(info)), precision);
}

Vocabulary DenseOperations::MakeVocabulary(Parameters& parameters, VocabularyInfo info) const {
  return MakeWholeVocabulary({parameters, std::move(info)});
}

Vocabulary DenseOperations::MakeWholeVocabulary(const VocabularyWeights& weights) const {
  const int64_t size = weights.table_vd.info().shape[0];
  return {std::make_unique<DenseEmbedding>(weights.table_vd),
          std::make_unique<ChunkedHead>(LogitMaker(weights, precision_, logits_at_once_, size,
                                                   LogitMaker::Form::kForCrossEntropy)),
          size};
}

}  // namespace muster

#pragma once

#include <functional>
#include <optional>

#include "worker/trainer/kernels/multiply.h"
#include "worker/trainer/kernels/sparse_gradient.h"
#include "worker/trainer/layers/parameters.h"

namespace muster {

// A vocabulary's parameters, before they are declared.
struct VocabularyInfo {
  ParameterInfo embedding;
  std::optional<ParameterInfo> head;  // Absent if it is tied to the embedding.
  std::optional<ParameterInfo> logit_bias;
  double logit_cap = 0;
};

struct VocabularyWeights {
  VocabularyWeights(Parameters& parameters, VocabularyInfo info);

  // Turns the products with those of the held rows into logits.
  void AddBiasAndCap(const at::Tensor& products_tv, Extent rows) const;
  // The cap's slopes at those logits. Undefined if there is no cap.
  at::Tensor SlopesAt(const at::Tensor& logits_tv) const;

  Parameters::Handle table_vd;
  Parameters::Handle matrix_vd;  // The head's.
  std::optional<Parameters::Handle> bias_1v;
  double cap;
};

// Of the logits that a sparse head has looked at.
struct SparseTally {
  double entries = 0;
  double kept = 0;
};

// Which gradient is wanted: that of scale × the loss against smoothed labels.
struct HeadObjective {
  double scale = 0;
  double smoothing = 0;
  SparseTally* sparse = nullptr;  // With one, it may be approximated as a SparseGradient is.
};

// Makes the logits of the rows of the head that this rank holds.
class LogitMaker {
 public:
  static constexpr int64_t kDefaultElements = int64_t{1} << 27;
  using Visit = std::function<void(Extent tokens, const at::Tensor& logits_tv)>;

  // A chunk's logits are contiguous and fp32, unless only CrossEntropy reads them. On a GPU they
  // are then of the products' type, with each row aligned as cuBLAS's fastest kernels need it.
  enum class Form : uint8_t { kPlain, kForCrossEntropy };

  // It holds at most `elements` at once. `columns` is the most that any rank's logits have.
  LogitMaker(const VocabularyWeights& weights, Precision precision, int64_t elements,
             int64_t columns, Form form = Form::kPlain);

  static int64_t TokensInChunk(const VocabularyWeights& weights, int64_t elements, int64_t columns);

  const Parameters::Handle& matrix_vd() const { return weights_.matrix_vd; }
  at::Tensor Whole(const at::Tensor& hidden_td) const;
  // Gives `visit` each chunk's tokens and their logits, which it may overwrite.
  void ForEachChunk(const at::Tensor& hidden_td, const Visit& visit);
  // As that, where `visit` turns the logits into their gradient. Returns the gradient of the hidden
  // states, and calls `on_gradients` once the matrix's is complete.
  at::Tensor WithBackward(const at::Tensor& hidden_td, HeadObjective objective, const Visit& visit,
                          const std::function<void()>& on_gradients);
  // The same, but the last chunk's part of the matrix's gradient is left to `rest`, which may then
  // run while other gradients travel. The chunk waits in the buffer, so that costs no memory.
  at::Tensor WithBackwardPutOff(const at::Tensor& hidden_td, HeadObjective objective,
                                const Visit& visit, std::function<void()>& rest);

 private:
  // Gives `add` the work of adding each chunk's part of the matrix's gradient, and if it is the
  // last.
  at::Tensor Backward(const at::Tensor& hidden_td, HeadObjective objective, const Visit& visit,
                      const std::function<void(std::function<void()>, bool)>& add);
  // Null if the objective is exact, or the softmax too flat to gain by it.
  std::shared_ptr<SparseGradient> Sparse(const at::Tensor& gradient_tv,
                                         HeadObjective objective) const;
  void Fill(const at::Tensor& logits_tv, const at::Tensor& hidden_td) const;

  VocabularyWeights weights_;
  Precision precision_;
  Form form_;
  int64_t most_;  // Tokens in a chunk.
  at::Tensor buffer_tv_;
};

}  // namespace muster

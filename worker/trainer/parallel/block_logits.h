#pragma once

#include <span>
#include <string>
#include <vector>

#include "worker/trainer/kernels/integer_sum.h"
#include "worker/trainer/layers/logits.h"
#include "worker/trainer/parallel/vocabulary_blocks.h"

namespace muster {

// A chunk of tokens' logits, in some blocks of the vocabulary. Each block is computed alone, so its
// bits don't depend on which others a rank has. Here b is a block.
class BlockLogits {
 public:
  // What all ranks must know of one block and one token. Where the label is in another block, the
  // nearest column stands in for it.
  struct Summary {
    float logit;  // The label's.
    float loss;   // Its cross-entropy within the block.
  };

  static int64_t BufferSize(VocabularyBlocks all, int64_t blocks, int64_t tokens);

  // The logits lie in `buffer`.
  BlockLogits(const VocabularyWeights& weights, Extent blocks, const at::Tensor& hidden_td,
              std::span<const int64_t> labels, HeadObjective objective, at::Tensor buffer);

  // The bytes of a Summary for each of its blocks and tokens.
  const std::string& summaries() const { return summaries_; }
  // Takes those of all blocks, and gives each token's loss.
  std::vector<double> Combine(const std::string& all_summaries);
  // Afterwards: turns the logits into their gradient, and adds that of the hidden states.
  void Backward(const IntegerSum& hidden_gradient_td, bool with_matrix) const;
  // After a Backward that was without it.
  void AddMatrixGradient() const;

 private:
  // Of those that this rank holds.
  Extent HeldRows(int64_t block) const;
  at::Tensor LogitsOf(int64_t block) const;
  at::Tensor Indices(bool flat) const;
  void AddMatrixGradient(int64_t block) const;

  const VocabularyWeights& weights_;
  VocabularyBlocks all_;
  Extent blocks_;
  at::Tensor hidden_td_;
  std::vector<int64_t> labels_;
  HeadObjective objective_;
  at::Tensor buffer_;
  at::Tensor places_bt_;            // Of the labels, in their blocks' logits.
  std::vector<at::Tensor> slopes_;  // Of any cap.
  std::string summaries_;
  at::Tensor factors_bt_;    // From a block's softmax to the whole one.
  at::Tensor at_labels_bt_;  // The gradient there.
};

}  // namespace muster

// The operations through which a model reaches its matrices. A layer never sees how they
// are stored, so another Operations can adapt or shard them. Backward calls add to the gradients.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>

#include "worker/trainer/kernels/dropout.h"
#include "worker/trainer/kernels/multiply.h"
#include "worker/trainer/kernels/tokens.h"
#include "worker/trainer/layers/logits.h"
#include "worker/trainer/layers/parameters.h"

namespace muster {

// A layer's heads, or its inner features. They don't interact, and the layer's output is the sum of
// theirs, so the layer computes only the `count` from `first` on.
struct Units {
  int64_t total = 0;
  int64_t first = 0;
  int64_t count = 0;
  std::function<void(const at::Tensor&)> add_others;  // Null if there are none.

  // Turns a sum over these units into the sum over all.
  at::Tensor Sum(at::Tensor x) const {
    if (add_others) add_others(x);
    return x;
  }
  // The part of a dropout that falls on these, with `each` heads or columns to a unit.
  Dropout PartOf(Dropout dropout, int64_t each = 1) const {
    dropout.first = first * each;
    dropout.whole = total * each;
    return dropout;
  }
};

// The dropout is for what an adapter reads, and a plain matrix ignores it. Results are of the
// `type` that is asked for, which is fp32 or that of the operands.
class Linear {
 public:
  virtual ~Linear() = default;
  virtual Precision precision() const = 0;
  virtual at::Tensor Forward(const at::Tensor& x, const Dropout& dropout,
                             at::ScalarType type) const = 0;
  // Adds to `x_gradient`, or defines it.
  virtual void Backward(const at::Tensor& x, const Dropout& dropout, const at::Tensor& out_gradient,
                        at::Tensor& x_gradient, at::ScalarType type) const = 0;
  // The one whose outputs are this one's and then those of the next, or null if that would need
  // more than one product. It holds only until the parameters next move.
  virtual std::unique_ptr<Linear> JoinedWith(const Linear& /*next*/) const { return nullptr; }
};

class Embedding {
 public:
  virtual ~Embedding() = default;
  virtual at::Tensor Forward(const at::Tensor& ids_t) const = 0;
  virtual void Backward(const at::Tensor& ids_t, const at::Tensor& out_gradient_td) const = 0;
};

// The projection onto the vocabulary, together with the loss.
class Head {
 public:
  struct Output {
    at::Tensor loss;  // The cross-entropy summed over tokens, as an fp64 scalar.
    at::Tensor hidden_gradient_td;
    // If it is set, it completes the head's own gradients, and must come before its next use.
    std::function<void()> rest;
  };

  using Objective = HeadObjective;

  virtual ~Head() = default;
  // Each token's.
  virtual at::Tensor Losses(const at::Tensor& hidden_td, const at::Tensor& labels_t) = 0;
  // With the backward pass. Calls `on_gradients` once its own are complete, but for any `rest`.
  virtual Output LossAndGradients(const at::Tensor& hidden_td, const at::Tensor& labels_t,
                                  Objective objective,
                                  const std::function<void()>& on_gradients) = 0;
  // Whole, so only for a few tokens.
  virtual at::Tensor Logits(const at::Tensor& hidden_td) const = 0;
  virtual Choices Likeliest(const at::Tensor& hidden_td, int64_t count) const {
    return LikeliestTokens(Logits(hidden_td), count);
  }
};

struct Vocabulary {
  std::unique_ptr<Embedding> embedding;
  std::unique_ptr<Head> head;
  int64_t size = 0;
};

class Operations {
 public:
  virtual ~Operations() = default;
  // The parameters that never train.
  virtual Parameters::Choice Fixed() const { return nullptr; }
  virtual Units MakeUnits(int64_t total) const { return {total, 0, total}; }
  // The shape is [outputs, inputs].
  virtual std::unique_ptr<Linear> MakeLinear(Parameters& parameters, ParameterInfo info) const = 0;
  virtual Vocabulary MakeVocabulary(Parameters& parameters, VocabularyInfo info) const = 0;
};

// Plain products with the matrices.
class DenseOperations : public Operations {
 public:
  // `logits_at_once` bounds the head's memory, in elements.
  explicit DenseOperations(Precision precision = Precision::kFp32,
                           int64_t logits_at_once = LogitMaker::kDefaultElements)
      : precision_(precision), logits_at_once_(logits_at_once) {}

  std::unique_ptr<Linear> MakeLinear(Parameters& parameters, ParameterInfo info) const override;
  Vocabulary MakeVocabulary(Parameters& parameters, VocabularyInfo info) const override;

 protected:
  Vocabulary MakeWholeVocabulary(const VocabularyWeights& weights) const;
  Precision precision() const { return precision_; }
  int64_t logits_at_once() const { return logits_at_once_; }

 private:
  Precision precision_;
  int64_t logits_at_once_;
};

}  // namespace muster

#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "worker/trainer/layers/batch.h"
#include "worker/trainer/layers/operations.h"
#include "worker/trainer/layers/parameters.h"
#include "worker/trainer/layers/route.h"

namespace muster {

// What a forward pass keeps for its backward pass, which takes it back in reverse order.
class Tape {
 public:
  at::Tensor Push(const at::Tensor& tensor) { return tensors_.emplace_back(tensor); }
  at::Tensor Pop() {
    at::Tensor last = std::move(tensors_.back());
    tensors_.pop_back();
    return last;
  }

 private:
  std::vector<at::Tensor> tensors_;
};

// One token for each of r rows that are being generated.
struct DecodingStep {
  at::Tensor ids_r;
  int64_t position = 0;     // Tokens generated so far.
  at::Tensor positions_r;   // Likewise, with those of any prompt.
  int64_t rows_before = 0;  // Over all earlier positions. Rows are numbered on from there.
  at::Tensor past_rn;       // The numbers of each row's ancestors, then its own, then any -1.
  at::Tensor source_rn;     // Each row's tokens in the encoder's output, filled up with -1.
};

// What a sublayer keeps from one generated token to the next.
struct SublayerCache {
  at::Tensor keys;
  at::Tensor values;

  // Puts these at the step's row numbers.
  void Append(const DecodingStep& step, const at::Tensor& key_re, const at::Tensor& value_re);
};

// Holds no state of a batch, so any number of batches can be in flight.
class Sublayer {
 public:
  virtual ~Sublayer() = default;
  virtual void Forward(const Batch& batch, Flow& flow, Tape& tape) const = 0;
  virtual void Backward(const Batch& batch, Flow& gradient, Tape& tape) const = 0;
  // As Forward with no dropout, for a sublayer of the decoder.
  virtual void Decode(const DecodingStep& step, Flow& flow, SublayerCache& cache) const = 0;
  // As Forward, before generation: on the sources, in the sublayers that read them.
  virtual void Read(const Batch& batch, Flow& flow, SublayerCache& /*cache*/) const {
    Tape discarded;
    Forward(batch, flow, discarded);
  }
  virtual bool ReadsEmbedding() const { return false; }
};

// A list of sublayers and a head. Losses are fp64 scalars, summed over target tokens, and are zero
// where the head isn't.
struct Model {
  struct Training {
    double scale = 1;        // Of the loss whose gradient is added.
    bool recompute = false;  // Keeps only each sublayer's input, and repeats its forward pass.
    // Told each sublayer whose gradients are complete for this batch, from the last. An untied
    // head's come first, as those of the sublayer after the last. The embedding's are complete at
    // the end.
    std::function<void(int64_t)> on_gradients = [](int64_t) {};
  };

  // A batch between its two passes.
  struct Pass {
    Flow flow;
    std::vector<Flow> inputs;
    std::vector<Tape> tapes;
  };

  explicit Model(const Operations& operations) : parameters(operations.Fixed()) {}

  Parameters parameters;
  Vocabulary vocabulary;
  std::vector<std::unique_ptr<Sublayer>> sublayers;
  int64_t encoder_sublayers = 0;         // The others are the decoder's.
  std::optional<int32_t> decoder_start;  // Absent if there is no encoder.
  int64_t window = INT64_MAX;            // The most tokens that one of the decoder's attends to.
  std::shared_ptr<Route> route = std::make_shared<Route>();

  // The sublayer owns the parameters that are declared while it is made.
  template <typename Kind, typename... Arguments>
  void AddSublayer(const Arguments&... arguments) {
    parameters.BeginSublayer(std::ssize(sublayers));
    sublayers.push_back(std::make_unique<Kind>(arguments...));
  }

  Extent AllSublayers() const { return {0, std::ssize(sublayers)}; }
  bool HasHead() const { return route->Sublayers().end >= std::ssize(sublayers); }
  // Has `run` take the flow through those of these sublayers that are here.
  void Walk(Direction direction, Extent range, Flow& flow,
            const std::function<void(int64_t)>& run) const;

  // With no examples it is a placeholder, which has no labels and so changes nothing.
  Batch Pack(std::span<const TokenizedExample> examples, double dropout_rate = 0) const;
  // Each target token's, in fp32.
  at::Tensor Losses(const Batch& batch) const;
  at::Tensor Loss(const Batch& batch) const { return Losses(batch).sum(at::kDouble); }
  at::Tensor Logits(const Batch& batch) const;

  Pass Forward(const Batch& batch, const Training& training) const;
  // Adds to the parameters' gradients, and returns the loss.
  at::Tensor Backward(const Batch& batch, Pass pass, const Training& training) const;
  at::Tensor LossAndGradients(const Batch& batch, const Training& training) const {
    return Backward(batch, Forward(batch, training), training);
  }
};

}  // namespace muster

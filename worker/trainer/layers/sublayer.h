// The letters in tensors' names: t tokens, s sequences, r rows being generated, n the keys of a
// row, d the model's width, e all heads' width, f inner features, h heads, o offsets, v the
// vocabulary.
#pragma once

#include <ATen/core/Tensor.h>

#include <any>
#include <map>
#include <memory>

#include "common/models/transformer_spec.h"
#include "worker/trainer/layers/batch.h"
#include "worker/trainer/layers/operations.h"
#include "worker/trainer/layers/route.h"

namespace muster {

// One token for each of r rows that are being generated.
struct DecodingStep {
  at::Tensor ids_r;
  int64_t position = 0;     // Tokens generated so far.
  at::Tensor positions_r;   // Likewise, with those of any prompt.
  int64_t rows_before = 0;  // Over all earlier positions. Rows are numbered on from there.
  // For each window that a layer has: the numbers of each row's ancestors within it, then its own,
  // then any -1.
  std::map<int64_t, at::Tensor> past_rn;
  at::Tensor source_rn;  // Each row's tokens in the encoder's output, filled up with -1.
};

// What a sublayer keeps from one generated token to the next.
struct SublayerCache {
  at::Tensor keys;
  at::Tensor values;
};

// Holds no state of a batch, so any number of batches can be in flight.
class Sublayer {
 public:
  virtual ~Sublayer() = default;
  // Returns what Backward needs, in a struct of the sublayer's own.
  virtual std::any Forward(const Batch& batch, Flow& flow) const = 0;
  virtual void Backward(const Batch& batch, std::any saved, Flow& gradient) const = 0;
  // As Forward with no dropout, for a sublayer of the decoder.
  virtual void Decode(const DecodingStep& step, Flow& flow, SublayerCache& cache) const = 0;
  // As Forward, before generation: on the sources, in the sublayers that read them.
  virtual void Read(const Batch& batch, Flow& flow, SublayerCache& /*cache*/) const {
    Forward(batch, flow);
  }
  virtual bool ReadsEmbedding() const { return false; }
};

// Where a sublayer is in its model, which decides its tokens and its dropout.
struct SublayerSite {
  uint64_t number = 0;
  bool in_encoder = false;

  const Sequences& TokensOf(const Batch& batch) const {
    return in_encoder ? batch.source : batch.target;
  }
  Dropout InnerDropout(const Batch& batch, double rate) const { return DropoutAt(batch, rate, 0); }
  Dropout OutputDropout(const Batch& batch, double rate) const { return DropoutAt(batch, rate, 1); }
  Dropout AdapterDropout(const Batch& batch, uint64_t matrix) const {
    return DropoutAt(batch, batch.dropout.rates.adapter, 2 + matrix);
  }
  ParameterGroup group() const {
    return in_encoder ? ParameterGroup::kEncoder : ParameterGroup::kDecoder;
  }

 private:
  Dropout DropoutAt(const Batch& batch, double rate, uint64_t site) const {
    return {rate, batch.dropout_keys_s, &TokensOf(batch).packing, number, site};
  }
};

// What a sublayer is built from. None keeps a reference to this, or to the specs.
struct Blueprint {
  const TransformerSpec& model;
  const SublayerSpec& sublayer;
  SublayerSite site;
  const Operations& operations;
  Parameters& parameters;
};

}  // namespace muster

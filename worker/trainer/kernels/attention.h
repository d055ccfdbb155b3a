// Attention over packed sequences, kept inside each. Scores aren't scaled: a model that
// wants that scales its queries.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "worker/trainer/kernels/dropout.h"
#include "worker/trainer/kernels/multiply.h"

namespace muster {

// In training, their rows may be parts of longer ones.
struct QueryKeyValue {
  at::Tensor query_te;
  at::Tensor key_te;
  at::Tensor value_te;
};

// Sequence i of the queries attends to sequence i of the keys, which may have fewer heads. A bias
// is by the offset from query to key, from 1 - longest to longest - 1. It needs the queries and the
// keys to be the same sequences, as does `causal`.
struct PackedAttention {
  // Backward needs no more than this, so memory grows only in proportion to a sequence's length.
  struct Output {
    at::Tensor mixed_te;
    at::Tensor softmax;  // One or two numbers for each head of each query.
  };

  const Packing& queries;
  const Packing& keys;
  int64_t heads = 1;
  bool causal = false;
  int64_t window = INT64_MAX;  // The most keys that a causal query sees, its own among them.
  Dropout dropout;
  QueryKeyValue in;
  at::Tensor bias_ho;    // May be undefined.
  double score_cap = 0;  // Above 0, a score becomes cap × tanh(score / cap). Only with no bias.
  Precision precision = Precision::kFp32;  // Only bfloat16 is ever used, and only if it suits.
  bool same_in_any_batch = false;  // In fp32, no bit of a sequence's then depends on the others.

  // These two don't read `in`. The second is the type in which that is best given.
  bool UsesBf16(int64_t head_width) const;
  at::ScalarType TypeFor(at::Device device, int64_t head_width) const {
    return OperandType(UsesBf16(head_width) ? Precision::kBf16 : Precision::kFp32, device);
  }
  Output Forward() const;
  // Adds each sequence's part to `bias_gradient_sho`, if that is defined.
  QueryKeyValue Backward(const Output& out, const at::Tensor& mixed_gradient_te,
                         const at::Tensor& bias_gradient_sho) const;
};

// Each query attends to the rows that it lists in `keys_rn`, up to the first -1. Beams thus share
// their keys and values where they are. Those may have fewer heads than the queries. `bias_hn` may
// be undefined.
at::Tensor AttendToListed(const QueryKeyValue& in, int64_t heads, const at::Tensor& keys_rn,
                          const at::Tensor& bias_hn, double score_cap = 0);

}  // namespace muster

#pragma once

#include "worker/trainer/layers/sublayer.h"

namespace muster {

class PositionBias {
 public:
  PositionBias(const Blueprint& from, const PositionBiasSpec& spec, const AttentionSpec& attention);

  // For each offset from 1 - length to length - 1.
  at::Tensor Forward(int64_t length) const;
  // For the keys of the last of `length` positions.
  at::Tensor LastRow(int64_t length) const;
  void Backward(const at::Tensor& gradient_sho) const;

 private:
  // The bucket of each key-minus-query distance, from 1 - length to length - 1.
  at::Tensor Buckets(int64_t length) const;

  Parameters::Handle table_;  // [buckets, heads]
  int64_t buckets_;
  int64_t max_distance_;
  bool causal_;
};

}  // namespace muster

#pragma once

#include <optional>

#include "worker/trainer/kernels/attention.h"
#include "worker/trainer/layers/norm.h"
#include "worker/trainer/layers/position_bias.h"
#include "worker/trainer/layers/projection.h"

namespace muster {

// A stack attends to itself, with the positions that the flow brings, or across to the encoder's
// output, with none. It is a branch of a Residual.
class Attention {
 public:
  struct Saved {
    at::Tensor attended_td;
    at::Tensor rotation;
    at::Tensor bias_ho;
    Norm::Saved query_norm, key_norm;
    QueryKeyValue in;
    PackedAttention::Output out;
  };

  explicit Attention(const Blueprint& from);

  const Projection& first() const { return query_; }
  const Projection& last() const { return output_; }

  at::Tensor Forward(const Batch& batch, const at::Tensor& x_td, const Flow& flow,
                     Saved& saved) const;
  // Returns the gradient of x, and adds to those of the position bias and the encoder's output.
  at::Tensor Backward(const Batch& batch, const at::Tensor& x_td, const at::Tensor& out_gradient_td,
                      Saved saved, Flow& gradient) const;
  at::Tensor Decode(const DecodingStep& step, const at::Tensor& x_rd, const Flow& flow,
                    SublayerCache& cache) const;
  // What generation keeps of a prompt.
  static SublayerCache CacheOf(const Saved& saved) {
    return {saved.in.key_te.to(at::kFloat).contiguous(),
            saved.in.value_te.to(at::kFloat).contiguous()};
  }

 private:
  int64_t Heads() const { return groups_.count * heads_in_group_; }
  Attention(const Blueprint& from, const AttentionSpec& spec,
            const std::vector<MatrixSpec>& matrices);

  // Those that read what is attended to: the keys and values, after the queries unless it is cross.
  Projections OfAttended() const {
    return cross_ ? Projections({&key_, &value_}) : Projections({&query_, &key_, &value_});
  }
  // Before their norms. With no `attended_td`, only the queries.
  QueryKeyValue Project(const Batch* batch, const at::Tensor& x_td, const at::Tensor& attended_td,
                        at::ScalarType type = at::kFloat) const;
  at::Tensor RotationIn(const Flow& flow) const;
  PackedAttention Kernel(const Batch& batch, const Saved& saved) const;

  SublayerSite site_;
  bool cross_;
  Units groups_;  // Each is a head of keys and values, with the heads of queries that it serves.
  int64_t heads_in_group_;
  int64_t head_width_;
  int64_t window_;
  int64_t rotary_;
  double query_scale_;
  double score_cap_;
  Projection query_, key_, value_, output_;
  Norm query_norm_, key_norm_;
  std::optional<PositionBias> own_bias_;  // In place of its stack's.
};

}  // namespace muster

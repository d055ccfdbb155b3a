// Sums of gradients between replicas, in the form in which the job has them travel.
#pragma once

#include "common/job/parallelism.h"
#include "worker/trainer/parallel/group.h"

namespace muster {

// For one step. All of the group's ranks must make the same calls in the same order.
class GradientWire {
 public:
  // A sum under way.
  class Sum {
    friend class GradientWire;
    Group::Transfer transfer_;
    std::vector<int64_t> shape_;
    bool half_done_ = false;
  };

  // `key` seeds the rounding to int8, and is to differ from step to step.
  GradientWire(Group& group, GradientFormat format, uint64_t key)
      : group_(group), format_(format), key_(key) {}

  int ranks() const { return group_.size(); }

  // Integers travel as they are. Every rank gets the same bits. In int8 that takes two halves: each
  // rank gets a part of every gradient, and adds those up in fp32; then all gather the sums, which
  // are rounded again.
  Sum Start(const at::Tensor& gradient);
  // Waits for any first half, and starts the second. Finish does so too, if need be.
  void Continue(Sum& sum);
  at::Tensor Finish(Sum& sum);

  // `rows` has one for each rank, which gets the sum of everyone's. Its length must be a Padded
  // one.
  Sum StartScatter(const at::Tensor& rows);
  // In fp32.
  at::Tensor FinishScatter(const Sum& sum);
  int64_t Padded(int64_t size) const;

 private:
  at::Tensor Encode(const at::Tensor& gradient, int64_t blocks);

  Group& group_;
  GradientFormat format_;
  uint64_t key_;
  uint64_t encoded_ = 0;
};

}  // namespace muster

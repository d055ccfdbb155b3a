#pragma once

#include <vector>

#include "worker/trainer/layers/box.h"
#include "worker/trainer/parallel/gradient_wire.h"

namespace muster {

// Sums runs of a flat buffer between replicas, as the backward pass completes them. The buckets'
// contents and order depend on the model and the layout alone, which keeps the order of additions
// fixed.
class GradientBuckets {
 public:
  // `wire` must outlive it.
  GradientBuckets(GradientWire& wire, at::Tensor flat) : wire_(wire), flat_(std::move(flat)) {}

  // In the order in which they will be complete, which this one is once `sublayer` is.
  void Plan(Extent extent, int64_t sublayer);
  void SendFrom(int64_t sublayer);
  // Waits for those that were sent, and puts their sums in place.
  void Finish();

 private:
  struct Bucket {
    Extent extent;
    int64_t sublayer = 0;
  };

  GradientWire& wire_;
  at::Tensor flat_;
  std::vector<Bucket> buckets_;
  std::vector<GradientWire::Sum> sent_;  // A bucket each.
};

}  // namespace muster

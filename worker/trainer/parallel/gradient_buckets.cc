#include "worker/trainer/parallel/gradient_buckets.h"

#include <algorithm>

namespace muster {
namespace {

constexpr int64_t kBucket = int64_t{1} << 23;  // In elements.

}  // namespace

void GradientBuckets::Plan(Extent extent, int64_t sublayer) {
  if (wire_.ranks() == 1 || extent.size() == 0) return;
  if (!buckets_.empty()) {
    Bucket& last = buckets_.back();
    if (last.extent.begin == extent.end && last.extent.size() + extent.size() <= kBucket) {
      last = {{extent.begin, last.extent.end}, sublayer};
      return;
    }
  }
  for (int64_t end = extent.end; end > extent.begin; end -= kBucket)
    buckets_.push_back({{std::max(extent.begin, end - kBucket), end}, sublayer});
}

void GradientBuckets::SendFrom(int64_t sublayer) {
  while (sent_.size() < buckets_.size() && buckets_[sent_.size()].sublayer >= sublayer)
    sent_.push_back(wire_.Start(buckets_[sent_.size()].extent.In(flat_)));
  // Only now, since this waits. Second halves then travel while the head does what it has put off.
  if (sent_.size() < buckets_.size()) return;
  for (GradientWire::Sum& sum : sent_) wire_.Continue(sum);
}

void GradientBuckets::Finish() {
  for (size_t i = 0; i < sent_.size(); ++i)
    buckets_[i].extent.In(flat_).copy_(wire_.Finish(sent_[i]));
  sent_.clear();
}

}  // namespace muster

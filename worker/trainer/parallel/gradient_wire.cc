#include "worker/trainer/parallel/gradient_wire.h"

#include <c10/util/accumulate.h>

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/int8_blocks.h"

namespace muster {
namespace {

int64_t BlocksOf(int64_t size) { return (size + kInt8Block - 1) / kInt8Block; }

}  // namespace

GradientWire::Sum GradientWire::Start(const at::Tensor& gradient) {
  Sum sum;
  sum.shape_ = gradient.sizes().vec();
  if (format_ != GradientFormat::kInt8) {
    sum.transfer_ = group_.StartSum(Encode(gradient, 0));
    return sum;
  }
  const int64_t each = (BlocksOf(gradient.numel()) + group_.size() - 1) / group_.size();
  sum.transfer_ = group_.StartScatter(Encode(gradient, each * group_.size()),
                                      Group::Counts(group_.size(), each));
  return sum;
}

void GradientWire::Continue(Sum& sum) {
  if (format_ != GradientFormat::kInt8 || std::exchange(sum.half_done_, true)) return;
  const at::Tensor parts = group_.Finish(sum.transfer_);
  const int64_t blocks = parts.size(1);
  sum.transfer_ = group_.StartJoin(Encode(SumOfInt8Blocks(parts, blocks * kInt8Block), blocks),
                                   Group::Counts(group_.size(), blocks));
}

at::Tensor GradientWire::Finish(Sum& sum) {
  Continue(sum);
  at::Tensor arrived = group_.Finish(sum.transfer_);
  if (format_ != GradientFormat::kInt8) return arrived;
  return SumOfInt8Blocks(arrived.unsqueeze(0), c10::multiply_integers(sum.shape_)).view(sum.shape_);
}

GradientWire::Sum GradientWire::StartScatter(const at::Tensor& rows) {
  Sum sum;
  sum.shape_ = rows.sizes().vec();
  const at::Tensor encoded = Encode(rows, BlocksOf(rows.numel()));
  sum.transfer_ = group_.StartScatter(encoded, group_.EvenCounts(encoded.size(0)));
  return sum;
}

at::Tensor GradientWire::FinishScatter(const Sum& sum) {
  const at::Tensor parts = group_.Finish(sum.transfer_);
  return format_ == GradientFormat::kInt8 ? SumOfInt8Blocks(parts, sum.shape_[1])
                                          : parts.sum(0, /*keepdim=*/false, at::kFloat).view(-1);
}

int64_t GradientWire::Padded(int64_t size) const {
  return format_ == GradientFormat::kInt8 ? BlocksOf(size) * kInt8Block : size;
}

at::Tensor GradientWire::Encode(const at::Tensor& gradient, int64_t blocks) {
  if (!gradient.is_floating_point()) return gradient;
  if (format_ != GradientFormat::kInt8)
    return gradient.to(format_ == GradientFormat::kBf16 ? at::kBFloat16 : at::kFloat);
  // Ranks that rounded alike would make errors that add up.
  return ToInt8Blocks(gradient, blocks,
                      HashWords({key_, static_cast<uint64_t>(group_.rank()), ++encoded_}));
}

}  // namespace muster

#include "worker/trainer/layers/parcel_gradients.h"

#include <utility>

#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

int64_t FirstRowOf(const Batch& batch, Rows rows, int64_t example) {
  if (rows == Rows::kSequences) return example;
  if (rows == Rows::kLabels) return batch.label_offsets[example];
  return (rows == Rows::kSources ? batch.source : batch.target).packing.offsets[example];
}

}  // namespace

ParcelGradients::ParcelGradients(const Parameters& parameters, std::vector<float> scales)
    : parameters_(parameters),
      scales_(std::move(scales)),
      integers_(parameters.gradients().view(at::kInt)),
      peaks_(integers_.new_zeros({std::ssize(scales_), kPeakSlots})) {
  parameters_.SumByParcel(this);
}

void ParcelGradients::Begin(const Batch& batch, std::vector<int64_t> starts) {
  batch_ = &batch;
  borders_ = std::move(starts);
  borders_.push_back(batch.target.packing.sequences());
}

std::vector<Extent> ParcelGradients::Cut(const ParameterInfo& info, int64_t rows) const {
  const auto first = [&](int64_t example) {
    return FirstRowOf(*batch_, info.rows.value_or(Rows::kLabels), example);
  };
  const int64_t each = rows / first(borders_.back());
  TORCH_INTERNAL_ASSERT(each * first(borders_.back()) == rows, info.name);
  std::vector<Extent> runs;
  for (size_t i = 1; i < borders_.size(); ++i)
    runs.push_back({each * first(borders_[i - 1]), each * first(borders_[i])});
  return runs;
}

IntegerSum ParcelGradients::SumOf(const ParameterInfo& info) const {
  return SumInto(info.In(integers_), &info - parameters_.infos().data());
}

IntegerSum ParcelGradients::SumInto(const at::Tensor& integers, size_t scale) const {
  return {integers, scales_.at(scale), peaks_[static_cast<int64_t>(scale)]};
}

std::vector<double> ParcelGradients::Peaks() const {
  const at::Tensor peaks = peaks_.cpu().amax(1).view(at::kFloat).to(at::kDouble);
  return {Data<double>(peaks), Data<double>(peaks) + peaks.numel()};
}

void ParcelGradients::Finish() const {
  for (const ParameterInfo& info : parameters_.infos()) {
    if (info.IsOfVocabulary() || !parameters_.Trains(info)) continue;
    const IntegerSum sum = SumOf(info);
    info.In(parameters_.gradients()).copy_(sum.sums).mul_(1 / sum.scale);
  }
}

}  // namespace muster

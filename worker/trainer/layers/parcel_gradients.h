// A parcel is a few examples of a step. Its gradient is the same in whatever batch it is computed,
// and is added as integers, so the step's sum doesn't depend on who computed which parcel.
#pragma once

#include <vector>

#include "worker/trainer/kernels/integer_sum.h"
#include "worker/trainer/layers/batch.h"
#include "worker/trainer/layers/parameters.h"

namespace muster {

// For as long as it lives, the layers' part of the gradients' buffer holds integers.
class ParcelGradients {
 public:
  // There is a scale for each of the parameters' infos, and any more are the caller's.
  ParcelGradients(const Parameters& parameters, std::vector<float> scales);
  ParcelGradients(const ParcelGradients&) = delete;
  ParcelGradients& operator=(const ParcelGradients&) = delete;
  ~ParcelGradients() { parameters_.SumByParcel(nullptr); }

  // Before a pass. `starts` has each parcel's first example in the batch, which must outlive it.
  void Begin(const Batch& batch, std::vector<int64_t> starts);
  // Each parcel's run of the rows that this parameter is applied to.
  std::vector<Extent> Cut(const ParameterInfo& info, int64_t rows) const;
  IntegerSum SumOf(const ParameterInfo& info) const;
  IntegerSum SumInto(const at::Tensor& integers, size_t scale) const;

  const at::Tensor& integers() const { return integers_; }
  // For each scale, the largest magnitude of a term so far.
  std::vector<double> Peaks() const;
  // Makes the sums into the numbers that they stand for.
  void Finish() const;

 private:
  const Parameters& parameters_;
  std::vector<float> scales_;
  at::Tensor integers_;
  at::Tensor peaks_;
  const Batch* batch_ = nullptr;
  std::vector<int64_t> borders_;  // Of the parcels, among the examples.
};

}  // namespace muster

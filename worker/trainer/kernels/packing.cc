#include "worker/trainer/kernels/packing.h"

#include <algorithm>
#include <utility>

#include "worker/trainer/kernels/dispatch.h"

namespace muster {

Packing::Packing(std::vector<int64_t> offsets, at::Device device) : offsets(std::move(offsets)) {
  std::vector<int64_t> owners;
  for (int64_t i = 0; i < sequences(); ++i) {
    longest = std::max(longest, Length(i));
    owners.insert(owners.end(), Length(i), i);
  }
  device_offsets = Upload(this->offsets, device);
  int32_offsets = device_offsets.to(at::kInt);
  sequence_t = Upload(owners, device);
}

}  // namespace muster

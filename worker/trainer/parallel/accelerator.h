#pragma once

#include <c10/core/Device.h>

#include <memory>
#include <string>

#include "worker/trainer/parallel/backend.h"

namespace muster {

// A kind of device that isn't the host. device.h is the way to use it.
class Accelerator {
 public:
  struct Card {
    std::string name;
    int64_t memory_bytes = 0;
    bool has_bf16 = false;
    bool has_tensor_cores = false;
  };

  virtual ~Accelerator() = default;
  virtual at::DeviceType Type() const = 0;
  virtual int Count() const = 0;
  virtual Card Describe(at::Device device) const = 0;
  // Makes it the one that this thread works on.
  virtual void Open(at::Device device) const = 0;
  virtual int64_t PeakBytes(at::Device device) const = 0;
  virtual void Settle(at::Device device) const = 0;
  virtual std::shared_ptr<Backend> MakeBackend(const GroupOptions& options) const = 0;
};

// Only in a build for CUDA, where it is the default.
const Accelerator& CudaAccelerator();
// For tests, before anything asks for a device.
void ChooseAccelerator(const Accelerator& accelerator);

}  // namespace muster

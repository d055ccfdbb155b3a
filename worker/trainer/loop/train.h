#pragma once

#include <c10/core/Device.h>

#include <stdexcept>

#include "worker/trainer/loop/host.h"

namespace muster {

// No rank of the group holds some part of the weights, so all must start again from storage.
class StateLost : public std::runtime_error {
 public:
  StateLost() : std::runtime_error("the ranks of the group don't hold all the weights") {}
};

// Trains in every generation that the host gives, and returns once it gives no more.
void Train(const LocalJob& job, at::Device device, Host& host);

}  // namespace muster

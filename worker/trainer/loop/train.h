#pragma once

#include <c10/core/Device.h>

#include <stdexcept>

#include "common/base/error.h"
#include "worker/trainer/host/host.h"

namespace muster {

// No rank of the group holds some part of the weights, so all must start again from storage.
class StateLost : public std::runtime_error {
 public:
  StateLost() : std::runtime_error("the ranks of the group don't hold all the weights") {}
};

class OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& place)
      : Error(ErrorKind::kInvalid,
              "out of memory on " + place +
                  "; lower train.micro_batch_tokens, generation.batch_size or "
                  "data.max_source_tokens, or see which layout `jobctl plan` picks") {}
};

// Trains in every generation that the host gives, and returns once it gives no more.
void Train(const LocalJob& job, at::Device device, Host& host);

}  // namespace muster

#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "worker/trainer/parallel/backend.h"

namespace muster {

// The keys that a group's ranks meet by. Making it and reading from it can both block.
c10::intrusive_ptr<c10d::Store> MakeStore(const GroupOptions& group);

}  // namespace muster

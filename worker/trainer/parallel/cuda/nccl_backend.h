#pragma once

#include "worker/trainer/parallel/backend.h"

namespace muster {

// Calls NCCL itself. PyTorch's process group aborts one communicator at a time, can take minutes
// to do so, and then reports the aborted collectives as done.
std::shared_ptr<Backend> MakeNcclBackend(const GroupOptions& options);

}  // namespace muster

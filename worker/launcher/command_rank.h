#pragma once

#include "worker/trainer/host/worker_host.h"

namespace muster {

// Stands between a worker and one rank of a `kind: command` job, as torchrun's agent would. To the
// worker it is a trainer like any other. Returns only once it has recorded a failure.
void RunCommandRank(WorkerHost& host);

}  // namespace muster

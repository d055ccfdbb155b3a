// What the plan needs of the trainer.
#pragma once

#include <c10/core/Device.h>

#include "worker/trainer/host/folder_host.h"

namespace muster {

// With no cluster: the plan's pick for these ranks. They all call it, and all get the same.
Parallelism PickLayout(const LocalJob& job, const Launcher& launcher, at::Device device);
// For a job that names none, as `jobctl submit` chooses it.
Parallelism DefaultLayout(const LocalJob& job, const Launcher& launcher);

}  // namespace muster

#pragma once

#include <thread>

#include "coordinator/server/engine.h"
#include "coordinator/server/repairer.h"

namespace muster {

// Until the result is destroyed, keeps each job's checkpoint.mirror up to date, one job at a time.
// Training never waits for it. A mirror is hashed again daily, or in S3 monthly, and
// whenever its files change.
std::jthread StartMirror(Engine& engine, const BlobStore& blobs, Repairer& repairer);

}  // namespace muster

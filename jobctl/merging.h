#pragma once

#include "common/blobs/blob_store.h"
#include "proto/cluster.pb.h"

namespace muster {

// Has muster-trainer merge a job's adapter into the model that the job started from. `store` holds
// the files of both, and gets those of the result.
v1::ExportedModel MergeAdapter(const v1::ExportedModel& adapter, const v1::Job& job,
                               const BlobStore& store);

}  // namespace muster

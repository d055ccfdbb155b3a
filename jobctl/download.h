#pragma once

#include "common/cli/progress_line.h"
#include "jobctl/client.h"

namespace muster {

// Downloads one of the job's blobs. If the cluster has no sound copy, the error names the file and
// the ways out.
void DownloadFile(const Client& client, const v1::Job& job, const v1::Blob& blob,
                  const BlobStore& store, ProgressLine& line);

}  // namespace muster

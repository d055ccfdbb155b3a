#pragma once

#include <vector>

#include "common/blobs/blob_store.h"

namespace muster {

// Writes model.safetensors and config.json into `store`, which holds the checkpoint's blobs. `step`
// is the checkpoint's own, or its best.
v1::ExportedModel ModelFromCheckpoint(const v1::Manifest& manifest, int64_t step,
                                      const BlobStore& store);

}  // namespace muster

#pragma once

#include <span>

#include "common/blobs/blob_store.h"

namespace muster {

// The last of the models, with each weight replaced by its mean over them all. `store` holds their
// model.safetensors, and gets the new one.
v1::ExportedModel AverageModels(std::span<const v1::ExportedModel> models, const BlobStore& store);

}  // namespace muster

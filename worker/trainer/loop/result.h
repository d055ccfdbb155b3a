#pragma once

#include "worker/trainer/loop/prediction.h"
#include "worker/trainer/loop/validation.h"

namespace muster {

// What a rank reports at the end. Every rank gives the weights' hash, so that the coordinator can
// compare them, and rank 0 writes the files to `store`.
v1::Result MakeResult(const Replica& replica, const Predictor& predictor,
                      const Validation& validation, Group& group, const BlobStore& store);

}  // namespace muster

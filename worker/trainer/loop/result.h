#pragma once

#include "worker/trainer/eval/prediction.h"
#include "worker/trainer/eval/validation.h"
#include "worker/trainer/loop/rank.h"

namespace muster {

// What a rank reports at the end. Every rank gives the weights' hash, so that the coordinator can
// compare them, and rank 0 writes the files to `store`.
v1::Result MakeResult(const Rank& rank, const Predictor& predictor, const Validation& validation,
                      const BlobStore& store);

}  // namespace muster

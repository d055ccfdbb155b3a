#pragma once

#include "worker/trainer/eval/prediction.h"
#include "worker/trainer/eval/validation.h"
#include "worker/trainer/loop/rank.h"

namespace muster {

struct RankResult {
  v1::Result result;
  std::string warning;  // Of what the predictions show, if anything.
};

// What a rank reports at the end. Every rank gives the weights' hash, so that the coordinator can
// compare them, and rank 0 writes the files to `store`.
RankResult MakeResult(const Rank& rank, const Predictor& predictor, const Validation& validation,
                      const BlobStore& store);

}  // namespace muster

// The embedding and the head, when gradients are summed by parcel. Their gradients are too large to
// be made anew for each parcel, and rare rows too small for a shared scale. So one rank sums each
// row, in fp32, over all of the step's tokens in their fixed order.
#pragma once

#include <utility>
#include <vector>

#include "worker/trainer/layers/operations.h"
#include "worker/trainer/layers/parcel_gradients.h"
#include "worker/trainer/parallel/mesh.h"

namespace muster {

// Which rank takes which of the head's work, in a pass that all make together.
struct HeadShares {
  Group::Counts labels_of_ranks;
  std::vector<int64_t> labels_of_bundles;  // The same tokens, cut as the job alone decides.
  std::vector<int64_t> block_cuts;         // Each rank's first block, then the number of blocks.
};

// What the vocabulary and a step's sum tell each other during such a pass.
struct VocabularyPass {
  HeadShares shares;
  const ParcelGradients* gradients = nullptr;
  size_t hidden_scale = 0;         // Among its scales, that of the hidden states' gradient.
  double* head_seconds = nullptr;  // The head adds the time that it is busy.
  // The ids and the gradient of each backward call of the embedding, which the sum is to add.
  std::vector<std::pair<at::Tensor, at::Tensor>> embedded;
};

// `plain` is left to look tokens up and to generate. Losses are multiples of 2^-24, so sums of them
// in fp64 are exact. The mesh and `pass` must outlive the result.
Vocabulary MakeParcelVocabulary(const Mesh& mesh, VocabularyPass& pass,
                                const VocabularyWeights& weights, Vocabulary plain);

}  // namespace muster

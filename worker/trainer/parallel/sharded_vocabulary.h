// An embedding and a head of which each rank has a run of rows. Hidden states and a few numbers a
// token travel, and the matrices and their gradients never do.
#pragma once

#include "worker/trainer/layers/operations.h"
#include "worker/trainer/parallel/mesh.h"
#include "worker/trainer/parallel/vocabulary_blocks.h"

namespace muster {

// Every call is a collective of the mesh's `vocabulary`. The mesh must outlive the result.
Vocabulary MakeShardedVocabulary(const Mesh& mesh, const VocabularyWeights& weights,
                                 VocabularyBlocks blocks, Precision precision,
                                 int64_t logits_at_once);

}  // namespace muster

// Finds the examples that share a sentence, on either side: a pair and its reverse, or one sentence
// in many languages. An output that many inputs have, such as a class's name, is no sentence.
#pragma once

#include <cstdint>
#include <vector>

#include "worker/trainer/data/selection.h"

namespace muster {

// For each training example, the least group among all that it is linked to by such sentences.
// Examples whose rows name their groups keep those.
std::vector<uint64_t> LinkedGroups(const ExampleStore& store, const std::vector<Fate>& fates);

// Named groups can't be merged, or one "Thank you." would join all documents. So the training
// examples that translate a held-out sentence are dropped. Only the first `count` examples are
// looked at.
void DropTranslationsOfHeldOut(const ExampleStore& store, ExampleId count,
                               std::vector<Fate>& fates);

// Counts the different sentences of one part, and those of them that training has too.
SentenceOverlap OverlapWithTraining(const ExampleStore& store, const std::vector<Fate>& fates,
                                    Fate part);

}  // namespace muster

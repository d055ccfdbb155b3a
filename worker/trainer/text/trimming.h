// A tokenizer with fewer pieces, which splits the text that it was trimmed for as before.
#pragma once

#include <string>
#include <vector>

#include "worker/trainer/text/vocabulary.h"

namespace muster {

// The ids to keep, in order: those that are `used`; added and byte tokens; ASCII and the single
// characters of all those, so that new words can still be spelled; and every id up to
// `last_special`, so that none that a config names will move.
std::vector<int64_t> IdsToKeep(const PieceVocabulary& vocabulary, const std::vector<bool>& used,
                               int64_t last_special);

// The new contents, by name, of those of the model's files that hold pieces or ids.
FileContents TrimTokenizerFiles(std::span<const NamedPath> model_files,
                                const std::vector<int64_t>& kept);

// What a kept id becomes.
int64_t TrimmedId(const std::vector<int64_t>& kept, int64_t id);

}  // namespace muster

// Tokenizers with fewer pieces, or with more. Either splits the text that it was made for as the
// old one did, apart from what was unknown.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "worker/trainer/text/tokenizer.h"

namespace muster {

struct EditedVocabulary {
  PieceVocabulary vocabulary;
  std::vector<int64_t> old_ids;  // For each of its own. A new token has -1.
};

// The ids to keep, in order: those that are `used`, and the pieces that BPE makes them from; added
// and byte tokens and language tags; and ASCII and the single characters of all those, so that new
// words can still be spelled. Also those that are `named`.
std::vector<int64_t> IdsToKeep(const Tokenizer& tokenizer, const std::vector<bool>& used,
                               const std::set<int64_t>& named);
PieceVocabulary Trimmed(const PieceVocabulary& old, const std::vector<int64_t>& kept);
// What a kept id becomes.
int64_t TrimmedId(const std::vector<int64_t>& kept, int64_t id);

// Each of the characters becomes a piece, unless it is one, and each tag a special token.
EditedVocabulary Extended(const PieceVocabulary& old, const std::set<std::string>& characters,
                          const std::vector<std::string>& tags);

}  // namespace muster

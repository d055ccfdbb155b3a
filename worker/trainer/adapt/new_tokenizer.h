#pragma once

#include <span>
#include <string>

#include "common/base/json.h"
#include "common/models/text_spec.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {

// The files that give a model a tokenizer learned from `texts`, in place of `old`, which came from
// `old_files`. An empty one is to be removed. The old added tokens and sentinels come first, then
// the 256 bytes, then the learned pieces. Throws kInvalid if `size` leaves no room for those.
FileContents LearnTokenizerFiles(std::span<const std::string> texts, int64_t size,
                                 const Tokenizer& old, const FileContents& old_files,
                                 TextSpec text_spec);

// The id that an old special token has in the new tokenizer. Any other becomes the end token.
int64_t MovedTokenId(int64_t id, const Tokenizer& old, const Tokenizer& now);

// The tokens that a swap keeps, by their text, with their old ids.
std::map<std::string, PieceVocabulary::Added> KeptTokens(const Tokenizer& old);

}  // namespace muster

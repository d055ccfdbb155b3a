// Writes a tokenizer's files, as Transformers reads them.
#pragma once

#include <string>

#include "worker/trainer/text/vocabulary.h"

namespace muster {

// The changes to `files`, which held `old`, after which they hold `now`. An empty one removes its
// file. `ends_each` says that a text is to get the end token.
FileContents RewrittenFiles(const FileContents& files, const PieceVocabulary& old,
                            const PieceVocabulary& now, bool ends_each);

// A SentencePiece model without the pieces that `old` has and `now` lacks.
std::string WithoutLostPieces(const std::string& model, const PieceVocabulary& old,
                              const PieceVocabulary& now);

// These are parts of tokenizer.json.
nlohmann::json AddedTokenJson(const std::string& text, const PieceVocabulary::Added& token);
// It turns ▁ and bytes back into text.
nlohmann::json ByteFallbackDecoder(bool drops_first_space);
// It puts these tokens, each a text and an id, around each text. An empty text is none.
nlohmann::json PostProcessor(const std::pair<std::string, int32_t>& before,
                             const std::pair<std::string, int32_t>& after);

// The bytes of a tokenizer.model, for a vocabulary that Muster learned.
std::string AsSentencePieceModel(const PieceVocabulary& vocabulary);

}  // namespace muster

// Reads BpeRules from the two kinds of file that hold them. Errors are kInvalid.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "common/base/json.h"
#include "worker/trainer/text/vocabulary.h"

namespace sentencepiece {
class ModelProto;
}

namespace muster {

// Its keys point into the vocabulary.
using IdsByText = absl::flat_hash_map<std::string_view, int32_t>;
IdsByText IndexOf(const PieceVocabulary& vocabulary);

// Both fill in `bpe`. The first also reads the pieces; the second needs them.
void ReadBpe(const nlohmann::json& tokenizer_json, PieceVocabulary& vocabulary);
void ReadBpe(const sentencepiece::ModelProto& model, PieceVocabulary& vocabulary);

// For some classes Transformers takes only the pieces and merges from the files, and has its own
// idea of the other rules. The export is used with Transformers, so Muster follows it.
void FollowTokenizerClass(const nlohmann::json& tokenizer_config, const std::string& model_type,
                          BpeRules& rules);

}  // namespace muster

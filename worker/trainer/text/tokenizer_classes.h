// For most classes of tokenizer, Transformers takes only the pieces and merges from the files, and
// has its own idea of the other rules. The export is used with Transformers, so Muster follows it.
#pragma once

#include <string>
#include <vector>

#include "worker/trainer/text/vocabulary.h"

namespace muster {

// Without "Fast". Empty if the files are to be taken as they are.
std::string TokenizerClassOf(const nlohmann::json& tokenizer_config,
                             const nlohmann::json& model_config);

// The special tokens that it has unless its config says otherwise, by name.
nlohmann::json UsualTokensOf(const std::string& class_name);
// The codes that it knows with no file to list them, in the order of their ids.
std::vector<std::string> BuiltInLanguages(const std::string& class_name,
                                          const nlohmann::json& tokenizer_config);
// Empty unless it has SentencePiece itself split the text.
std::vector<std::string> SentencePieceFilesOf(const std::string& class_name);

void FollowTokenizerClass(const nlohmann::json& tokenizer_config, const std::string& model_type,
                          PieceVocabulary& vocabulary);

}  // namespace muster

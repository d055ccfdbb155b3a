// Reads a tokenizer's pieces from each kind of file that holds them. Errors are kInvalid.
#pragma once

#include "worker/trainer/text/vocabulary.h"

namespace sentencepiece {
class ModelProto;
}

namespace muster {

// With the steps and added tokens that those same files have.
PieceVocabulary ReadPieces(const FileContents& files, const nlohmann::json& tokenizer_config,
                           const std::string& class_name);

sentencepiece::ModelProto ParseSentencePiece(const std::string& name, const std::string& bytes);
PieceVocabulary::Added AddedToken(int32_t id, const nlohmann::json& token);
void RequireShortToken(const std::string& text);

// These three are steps as tokenizer.json writes them.
nlohmann::json MetaspaceStep(const char* prepend_scheme, bool splits);
nlohmann::json ByteLevelStep(bool adds_space, bool splits);
// The step of a normaliser that has SentencePiece's compiled rules, or null.
nlohmann::json CharacterMapIn(const nlohmann::json& normalizer);

[[noreturn]] void FailUnsupportedStep(const nlohmann::json& step);

}  // namespace muster

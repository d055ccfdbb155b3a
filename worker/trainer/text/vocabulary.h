#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

// How byte-pair encoding cuts a text into words, and joins a word's characters into pieces.
struct BpeRules {
  // Which stretches of text, between added tokens, get a space in front.
  enum class Prefix : uint8_t { kNever, kFirst, kAlways };
  struct Merge {
    int32_t left = 0;
    int32_t right = 0;
    int32_t result = 0;
    int32_t rank = 0;  // The lowest goes first.
  };

  bool composes = false;  // To NFC.
  bool byte_level =
      false;  // Pieces are spelled in bytes. Otherwise in characters, with ▁ for space.
  Prefix prefix = Prefix::kNever;
  bool prefix_before_space = false;  // Even if the text starts with one.
  std::vector<std::string> cuts;     // Regular expressions, in turn. Each match becomes a word.
  bool whole_words = false;          // A word that is a piece needs no merges.
  bool byte_fallback = false;
  std::vector<Merge> merges;
};

// A tokenizer's tables, whichever file they came from.
struct PieceVocabulary {
  struct Piece {
    std::string text;
    double score = 0;
  };
  struct Added {
    int32_t id = 0;
    bool special = true;
    bool strips_left = false;  // It swallows the white space on that side.
    bool strips_right = false;
  };

  std::vector<Piece> pieces;    // By id.
  std::optional<BpeRules> bpe;  // Absent for a unigram model.
  std::string character_map;    // SentencePiece's compiled normalisation rules; may be empty.
  std::map<std::string, Added> added_tokens;  // Matched whole, before normalisation.
  std::string chat_template;
  std::string identity;     // A hash of the files that it came from.
  int32_t unknown_id = -1;  // If there is none, what no piece spells is left out.
  int32_t end_id = 0;
  std::optional<int32_t> begin_id;  // If every text starts with one.
};

// All that LoadVocabulary reads. Of config.json it takes only the model's type.
inline constexpr std::array kTokenizerFiles = {"tokenizer.json",      "spiece.model",
                                               "tokenizer.model",     "tokenizer_config.json",
                                               "added_tokens.json",   "special_tokens_map.json",
                                               "chat_template.jinja", "config.json"};

FileContents ReadTokenizerFiles(std::span<const NamedPath> model_files);
// An empty change removes its file.
FileContents WithChanges(FileContents files, const FileContents& changes);

// From tokenizer.json if there is one, as in Transformers, and otherwise from SentencePiece's file.
PieceVocabulary LoadVocabulary(const FileContents& files);

}  // namespace muster

#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/job/choices.h"
#include "common/os/files.h"

namespace muster {

// How a model is told the languages of an example.
struct TagStyle {
  enum class Place : uint8_t {
    kNowhere,
    kBeforeEach,  // tag text </s>, on both sides.
    kAfterEach,   // text </s> tag, on both sides.
    kInSource     // The target's tag is the first word of the source.
  };

  Place place = Place::kNowhere;
  std::string open, close;      // What a tag has around its language's code.
  bool starts_decoder = false;  // The target's tag is the decoder's first input.

  bool IsOnEachSide() const { return place == Place::kBeforeEach || place == Place::kAfterEach; }
};

// T5's pre-tokenizer, which gives every word a space in front.
nlohmann::json SpacedWords();

// A tokenizer's tables, whichever file they came from.
struct PieceVocabulary {
  enum class Kind : uint8_t {
    kUnigram,
    kBpe,
    kSentencePiece,  // That library splits the text, and its pieces are looked up here.
    kBytes
  };
  struct Piece {
    std::string text;
    double score = 0;
  };
  struct Merge {
    int32_t left = 0;
    int32_t right = 0;
    int32_t result = 0;
    int32_t rank = 0;  // The lowest goes first.
  };
  struct Added {
    int32_t id = 0;
    bool special = true;
    bool strips_left = false;  // It swallows the white space on that side.
    bool strips_right = false;
    bool whole_word = false;  // It isn't matched inside a word.
    bool normalized = false;  // It is matched after normalisation, and not before.
  };

  Kind kind = Kind::kUnigram;
  std::vector<Piece> pieces;  // By id.
  // These two are steps as tokenizer.json writes them.
  nlohmann::json normalizer;
  nlohmann::json pre_tokenizer = SpacedWords();
  std::vector<Merge> merges;
  bool whole_words = false;  // A word that is a piece needs no merges.
  bool byte_fallback = false;
  bool fuses_unknown = true;                      // A run of unknown characters is one token.
  std::vector<std::string> sentencepiece_models;  // For inputs, and then any other for outputs.
  std::map<std::string, Added> added_tokens;      // They are matched whole.
  int32_t unknown_id = -1;  // If there is none, what no piece spells is left out.
  int32_t end_id = 0;
  std::optional<int32_t> begin_id;  // If every text starts with one.
  TagStyle tags;

  std::string class_name;  // In Transformers, without "Fast".
  std::string chat_template;
  std::string tool_chat_template;      // If conversations with tools have one of their own.
  Json named_tokens = Json::object();  // Such as "bos_token", for those templates.
  Json trained_with = Json::object();  // What an export of Muster's says of its prompts.
  std::string identity;                // A hash of the files that it came from.

  // One more than the highest id.
  int32_t size() const;
};

// Its keys point into the vocabulary.
using IdsByText = absl::flat_hash_map<std::string_view, int32_t>;
IdsByText IndexOf(const PieceVocabulary& vocabulary);

// The key of tokenizer_config.json that holds `trained_with`.
inline constexpr const char* kTrainedWithKey = "muster";

// All that LoadVocabulary reads, config.json among it.
FileContents ReadTokenizerFiles(std::span<const NamedPath> model_files);
// An empty change removes its file.
FileContents WithChanges(FileContents files, const FileContents& changes);
// An empty object if there is no such file.
nlohmann::json OptionalObject(const FileContents& files, const std::string& name);

// From tokenizer.json if there is one, as in Transformers, and otherwise from the files of the
// tokenizer's class. `rules` is data.rules.
PieceVocabulary LoadVocabulary(const FileContents& files, int64_t rules = kNewestRules);

}  // namespace muster

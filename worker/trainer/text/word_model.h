#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "worker/trainer/text/vocabulary.h"

namespace muster {

// Splits a word, as TextSteps leaves it, into pieces. Safe to share between threads.
class WordModel {
 public:
  virtual ~WordModel() = default;
  virtual void Encode(std::string_view word, std::vector<int32_t>& ids) const = 0;
  // What it makes of a word before it splits it.
  virtual std::string Normalize(std::string word) const { return word; }
};

// The vocabulary must outlive these.
std::unique_ptr<WordModel> MakeUnigramModel(const PieceVocabulary& vocabulary);
std::unique_ptr<WordModel> MakeBpeModel(const PieceVocabulary& vocabulary);
std::unique_ptr<WordModel> MakeSentencePieceModel(const PieceVocabulary& vocabulary,
                                                  const std::string& model);

// Adds the pieces for the text's bytes, and returns true, if there is one for each.
bool AddBytePieces(std::string_view text, const IdsByText& pieces, std::vector<int32_t>& ids);

}  // namespace muster

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "worker/trainer/text/vocabulary.h"

namespace muster {

// Splits text that holds no added token into pieces. Safe to share between threads.
class Segmenter {
 public:
  // What comes before the text.
  enum class After : uint8_t { kNothing, kAddedToken, kText };

  virtual ~Segmenter() = default;
  virtual void Encode(std::string_view text, After after, std::vector<int32_t>& ids) const = 0;
  virtual std::string Normalize(std::string_view text) const = 0;
};

// The vocabulary must outlive these.
std::unique_ptr<Segmenter> MakeUnigramSegmenter(const PieceVocabulary& vocabulary);
std::unique_ptr<Segmenter> MakeBpeSegmenter(const PieceVocabulary& vocabulary,
                                            const BpeRules& rules);

}  // namespace muster

#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "worker/trainer/text/prefix_index.h"
#include "worker/trainer/text/text_steps.h"
#include "worker/trainer/text/vocabulary.h"

namespace muster {

// Finds added tokens in a text: at each place, the longest.
class AddedTokenMatcher {
 public:
  void Add(std::string_view text, const PieceVocabulary::Added& token);

  // Adds their ids, and between them has `encode` add those of each other stretch.
  void Encode(std::string_view text, After after, std::vector<int32_t>& ids,
              const std::function<void(std::string_view, After)>& encode) const;

 private:
  PrefixIndex index_;
  std::vector<PieceVocabulary::Added> tokens_;
};

}  // namespace muster

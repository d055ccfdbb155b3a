// Learns a vocabulary by SentencePiece's rules for BPE. That library's trainer breaks ties
// differently in each process, and every rank must learn the same pieces. Changing this changes
// every swapped tokenizer.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace muster {

struct LearnedBpe {
  // Spaces are ▁. The characters come first, then the merges' results in order.
  std::vector<std::string> pieces;
  std::vector<std::pair<std::string, std::string>> merges;
};

// At most `size` pieces. They cover 99.95% of the characters, and leave the rest to byte fallback.
// None spans two words or two scripts, joins a digit to anything, or has over 16 characters.
LearnedBpe LearnBpe(std::span<const std::string> texts, int64_t size);

}  // namespace muster

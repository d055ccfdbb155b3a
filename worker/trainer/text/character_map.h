// SentencePiece's compiled normalisation rules.
#pragma once

#include <string_view>

namespace muster {

// True if SentencePiece can follow these rules, for any text, without reading outside them. It
// checks little more than their size itself, and a damaged map crashes it.
bool IsSoundCharacterMap(std::string_view map);

}  // namespace muster

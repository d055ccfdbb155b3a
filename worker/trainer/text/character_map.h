// SentencePiece's compiled normalisation rules.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace muster {

// Throws kInvalid unless SentencePiece can follow these rules, for any text, without reading
// outside them. It checks little more than their size itself, and a damaged map crashes it.
void RequireSoundCharacterMap(std::string_view map);

// A function that applies the rules. Safe to share between threads.
std::function<std::string(std::string_view)> CompileCharacterMap(const std::string& map);

}  // namespace muster

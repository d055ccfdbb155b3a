// All text here is UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace muster {

enum class UnicodeForm {
  kComposed,    // NFC.
  kDecomposed,  // NFD.
  kCompatible,  // NFKC.
  kFolded,      // NFKC, with letter case folded.
};

std::string Normalized(std::string_view text, UnicodeForm form);
bool IsNormalized(std::string_view text, UnicodeForm form);
// Without the white space, of any script, at the chosen ends.
std::string_view WithoutSpaces(std::string_view text, bool left, bool right);
// Accents, vowel signs, tone marks and joiners, whether composed or not.
int64_t CountMarks(std::string_view text);

// Writes as an escape, such as \u202e, each character beyond ASCII that can break a line or reverse
// the text after it. Right-to-left letters, joiners and direction marks stay. Inside a quoted
// string of JSON or YAML, the escape means what the character did.
std::string WithControlsEscaped(std::string_view text);
// Any bytes, as text that can't leave its place in a line of a log or a terminal. It is only for
// showing: data and stored names keep their own characters.
std::string OneLine(std::string_view bytes);

}  // namespace muster

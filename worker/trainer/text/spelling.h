// The ways in which vocabularies write bytes that aren't visible characters.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace muster {

// SentencePiece's space.
inline constexpr std::string_view kSpaceMark = "▁";

// SentencePiece's piece for one byte, such as "<0x0A>", and back.
std::string BytePiece(uint8_t byte);
std::optional<uint8_t> ByteOfPiece(std::string_view text);

// GPT-2's alphabet, which has a visible character for each byte, and back.
std::string ToByteAlphabet(std::string_view bytes);
std::string FromByteAlphabet(std::string_view text);

}  // namespace muster

#include "worker/trainer/text/spelling.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <format>

#include "common/base/text.h"

namespace muster {
namespace {

// Latin-1's visible characters stand for themselves, and the other bytes follow from U+0100.
constexpr std::array<int32_t, 256> kByteAlphabet = [] {
  std::array<int32_t, 256> codes{};
  for (int32_t byte = 0, next = 256; byte < 256; ++byte)
    codes[byte] = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad) ? byte : next++;
  return codes;
}();

}  // namespace

std::string BytePiece(uint8_t byte) { return std::format("<0x{:02X}>", byte); }

std::optional<uint8_t> ByteOfPiece(std::string_view text) {
  uint8_t byte = 0;
  if (text.size() != 6 || !text.starts_with("<0x") || !text.ends_with('>') ||
      std::from_chars(&text[3], &text[5], byte, 16).ptr != &text[5])
    return std::nullopt;
  return byte;
}

std::string ToByteAlphabet(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    const int32_t code = kByteAlphabet[static_cast<uint8_t>(byte)];
    if (code >= 0x80) text += static_cast<char>(0xc0 | code >> 6);
    text += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
  }
  return text;
}

std::string FromByteAlphabet(std::string_view text) {
  std::string bytes;
  for (size_t next = 0; next < text.size();) {
    const auto* const found = std::ranges::find(kByteAlphabet, NextCharacter(text, next));
    if (found == kByteAlphabet.end()) return std::string(text);
    bytes += static_cast<char>(found - kByteAlphabet.begin());
  }
  return bytes;
}

}  // namespace muster

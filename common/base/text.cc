#include "common/base/text.h"

#include <unicode/ucnv.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <format>
#include <vector>

#include "common/base/spelling.h"
#include "common/base/unicode.h"

namespace muster {

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string Lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string Join(std::span<const std::string> parts, std::string_view separator) {
  std::string joined;
  for (const std::string& part : parts) {
    if (&part != parts.data()) joined += separator;
    joined += part;
  }
  return joined;
}

std::vector<std::string> Split(std::string_view text, std::string_view separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    if (const auto piece = Trim(text.substr(start, end - start)); !piece.empty())
      pieces.emplace_back(piece);
    start = end + separator.size();
  }
  return pieces;
}

std::string Count(int64_t count, std::string_view noun) {
  return std::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string Nearest(std::string_view word, std::span<const std::string> candidates) {
  const std::string lower = Lower(word.substr(0, 100));
  const auto best = std::ranges::min_element(candidates, {}, [&](const std::string& candidate) {
    return EditDistance(lower, Lower(candidate));
  });
  return best == candidates.end() ? "" : *best;
}

int32_t NextCharacter(std::string_view text, size_t& position) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  UChar32 code = 0;
  U8_NEXT(bytes, position, text.size(), code);  // NOLINT(bugprone-inc-dec-in-conditions): ICU's.
  return code;
}

int64_t CountCharacters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !U8_IS_TRAIL(byte); });
}

bool IsUtf8(std::string_view bytes) {
  for (size_t next = 0; next < bytes.size();) {
    if (NextCharacter(bytes, next) < 0) return false;
  }
  return true;
}

bool IsEncoding(const std::string& name) {
  UErrorCode status = U_ZERO_ERROR;
  return ucnv_countAliases(name.c_str(), &status) > 0;
}

std::string Printable(std::string_view bytes) {
  std::string text;
  for (size_t next = 0; next < bytes.size();) {
    const size_t start = next;
    const int32_t code = NextCharacter(bytes, next);
    const bool control =
        (code < 0x20 && code != '\t' && code != '\n') || (code >= 0x7f && code < 0xa0);
    text += control ? "\uFFFD" : bytes.substr(start, next - start);
  }
  return text;
}

std::string Quoted(std::string_view bytes) {
  constexpr size_t kLimit = 80;
  return std::format("\"{}{}\"", OneLine(bytes.substr(0, kLimit)),
                     bytes.size() > kLimit ? "…" : "");
}

}  // namespace muster

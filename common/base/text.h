#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

std::string_view Trim(std::string_view text);
// ASCII letters only.
std::string Lower(std::string_view text);
std::string Join(std::span<const std::string> parts, std::string_view separator = ", ");
// The pieces between separators, trimmed, without the empty ones.
std::vector<std::string> Split(std::string_view text, std::string_view separator);
// "1 slot", "2 slots".
std::string Count(int64_t count, std::string_view noun);
// The candidate with the fewest edits from `word`; empty if there are none.
std::string Nearest(std::string_view word, std::span<const std::string> candidates);
// Steps over one character of UTF-8. Returns its code point, or a negative number if it is invalid.
int32_t NextCharacter(std::string_view text, size_t& position);
// Code points, of valid UTF-8.
int64_t CountCharacters(std::string_view text);
bool IsUtf8(std::string_view bytes);
// True if ICU can decode text of this encoding.
bool IsEncoding(const std::string& name);
// Valid UTF-8 with no control character but tab and line feed, so that it is safe in a protobuf
// string and can't steer a terminal.
std::string Printable(std::string_view bytes);
// Printable, cut to a length that suits an error message, and in quotes.
std::string Quoted(std::string_view bytes);

}  // namespace muster

// The ways in which scores split UTF-8 text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster {

using Words = std::vector<std::string>;

// Every character but white space.
Words CharactersOf(std::string_view text);
// The runs between white space.
Words SpacedWords(std::string_view text);
std::string_view WithoutLastBlanks(std::string_view text);
// Those of chrF++: the same, with one ASCII punctuation mark taken off either end.
Words ChrfWords(std::string_view text);
// sacreBLEU's "zh": each Chinese character is a word, and the rest is split much as by 13a.
Words ChineseWords(std::string_view text);
// sacreBLEU's "intl": around Unicode's punctuation and symbols.
Words InternationalWords(std::string_view text);
// sacreBLEU's default, "13a": at spaces and around ASCII punctuation.
Words MtevalWords(std::string_view text);
// By Unicode's rules, and by ICU's dictionaries in scripts that use no spaces. With punctuation.
Words IcuTokens(std::string_view text);
// Likewise with no punctuation, and with letter case folded.
Words IcuWords(std::string_view text);
// rouge-score's: runs of [a-z0-9], after lowering the case.
Words AsciiWords(std::string_view text);

}  // namespace muster

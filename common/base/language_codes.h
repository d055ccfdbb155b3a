// The many ways to name a language: de, deu, deu_Latn, de_DE and German are one.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// Its shortest ISO 639 code, such as "de". Empty if the text isn't shaped like a code.
std::string ShortLanguageCode(std::string_view code);

// Those of `codes` that `given` may mean. One that is spelled as it is, is the only one.
std::vector<std::string> LanguagesThatFit(std::string_view given,
                                          std::span<const std::string> codes);

// Whether it is the code or the name of a language that Unicode's CLDR names, or has the shape of
// NLLB's codes. Most three letters are some language's code, so a shape alone says little.
bool IsLanguage(std::string_view text);
// True for de, deu_Latn and German, and false for pt and pt-BR.
bool IsSameLanguage(std::string_view a, std::string_view b);

// In English and lower case.
std::string LanguageName(std::string_view code);

}  // namespace muster

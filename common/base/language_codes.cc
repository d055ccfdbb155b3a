#include "common/base/language_codes.h"

#include <unicode/locid.h>

#include <algorithm>
#include <functional>
#include <map>

#include "common/base/text.h"
#include "common/base/unicode.h"

namespace muster {
namespace {

std::string Evened(std::string_view code) {
  std::string text = Lower(Trim(code));
  std::ranges::replace(text, '_', '-');
  return text;
}

// CLDR's aliases make deu into de, and arb into ar. It is empty if the text is no code.
icu::Locale LocaleOf(std::string_view code) {
  UErrorCode status = U_ZERO_ERROR;
  icu::Locale locale = icu::Locale::forLanguageTag(Evened(code.substr(0, 60)), status);
  locale.canonicalize(status);
  return U_FAILURE(status) != 0 ? icu::Locale::getRoot() : locale;
}

std::string LikelyScript(icu::Locale locale) {
  UErrorCode status = U_ZERO_ERROR;
  locale.addLikelySubtags(status);
  return locale.getScript();
}

std::string EnglishName(const icu::Locale& locale) {
  icu::UnicodeString name;
  std::string text;
  return Evened(locale.getDisplayLanguage(icu::Locale::getEnglish(), name).toUTF8String(text));
}

// By a language's name in English or in itself, with letter case folded.
const std::map<std::string, std::string>& CodesByName() {
  static const std::map<std::string, std::string> kCodes = [] {
    std::map<std::string, std::string> codes;
    for (const char* const* code = icu::Locale::getISOLanguages(); *code != nullptr; ++code) {
      const icu::Locale locale(*code);
      for (const icu::Locale& in : {icu::Locale::getEnglish(), locale}) {
        icu::UnicodeString wide;
        std::string name;
        locale.getDisplayLanguage(in, wide).toUTF8String(name);
        if (name.size() > 3) codes.emplace(Evened(Normalized(name, UnicodeForm::kFolded)), *code);
      }
    }
    return codes;
  }();
  return kCodes;
}

icu::Locale LocaleNamed(std::string_view text) {
  if (text.size() <= 3) return LocaleOf(text);
  const auto found =
      CodesByName().find(Evened(Normalized(text.substr(0, 100), UnicodeForm::kFolded)));
  return LocaleOf(found == CodesByName().end() ? text : found->second);
}

}  // namespace

bool IsLanguage(std::string_view text) {
  const icu::Locale locale = LocaleNamed(text);
  const std::string_view language = locale.getLanguage();
  if (language.empty() || language.size() > 3 || *locale.getVariant() != '\0') return false;
  if (*locale.getScript() == '\0') return EnglishName(locale) != language;
  // A script that has no name is some other word, as in src_text.
  icu::UnicodeString script;
  return locale.getDisplayScript(icu::Locale::getEnglish(), script) !=
             icu::UnicodeString::fromUTF8(locale.getScript()) ||
         std::string_view(locale.getScript()) == "Thai";
}

bool IsSameLanguage(std::string_view a, std::string_view b) {
  if (Evened(a) == Evened(b)) return true;
  const icu::Locale first = LocaleNamed(a);
  const icu::Locale second = LocaleNamed(b);
  return *first.getLanguage() != '\0' &&
         std::string_view(first.getLanguage()) == second.getLanguage() &&
         std::string_view(first.getCountry()) == second.getCountry() &&
         LikelyScript(first) == LikelyScript(second);
}

std::string ShortLanguageCode(std::string_view code) {
  const std::string language = LocaleOf(code).getLanguage();
  return language.size() <= 3 ? language : "";
}

std::string LanguageName(std::string_view code) { return EnglishName(LocaleOf(code)); }

std::vector<std::string> LanguagesThatFit(std::string_view given,
                                          std::span<const std::string> codes) {
  const icu::Locale wanted = LocaleOf(given);
  const std::string_view script = wanted.getScript();
  const std::string_view region = wanted.getCountry();
  std::vector<std::string> fitting;
  for (const std::string& code : codes) {
    if (Evened(code) == Evened(given)) return {code};
    const icu::Locale locale = LocaleOf(code);
    const std::string_view language = locale.getLanguage();
    if (language.empty() ||
        (language != wanted.getLanguage() && EnglishName(locale) != Evened(given)))
      continue;
    const bool has_script = *locale.getScript() != '\0' || *locale.getCountry() != '\0';
    if (script.empty() || !has_script || script == LikelyScript(locale)) fitting.push_back(code);
  }
  // Of several, a region may name one, or else its usual script may. So may a plain code, such as
  // pt beside pt_BR.
  const auto narrow = [&](const std::function<bool(const icu::Locale&)>& suits) {
    std::vector<std::string> left;
    std::ranges::copy_if(fitting, std::back_inserter(left),
                         [&](const std::string& code) { return suits(LocaleOf(code)); });
    if (!left.empty()) fitting = left;
  };
  narrow([&](const icu::Locale& locale) { return locale == wanted; });
  if (!region.empty())
    narrow([&](const icu::Locale& locale) { return LikelyScript(locale) == LikelyScript(wanted); });
  return fitting;
}

}  // namespace muster

#include "common/base/language_codes.h"

#include <unicode/locid.h>

#include <algorithm>
#include <functional>

#include "common/base/text.h"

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

}  // namespace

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

#include "worker/trainer/scores/words.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <unicode/brkiter.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <memory>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

// As Python's str.isspace, on which the reference implementations split.
bool IsBlank(int32_t code) { return u_isUWhiteSpace(code) != 0 || (code >= 0x1c && code <= 0x1f); }

// With `whole`, the runs between white space; otherwise their single characters.
Words BetweenBlanks(std::string_view text, bool whole) {
  Words words;
  bool inside = false;
  for (size_t next = 0; next < text.size();) {
    const size_t start = next;
    const bool blank = IsBlank(NextCharacter(text, next));
    if (!blank && !(inside && whole)) words.emplace_back();
    if (!blank) words.back() += text.substr(start, next - start);
    inside = !blank;
  }
  return words;
}

// Puts spaces between the two bytes of each pair that matches, and before or after it. As in a
// regular expression's substitution, pairs don't overlap.
template <typename Matches>
std::string SeparatePairs(const std::string& text, bool space_before, Matches matches) {
  std::string separated;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i + 1 == text.size() || !matches(text[i], text[i + 1])) {
      separated += text[i];
      continue;
    }
    separated += space_before ? std::string{' ', text[i], ' ', text[i + 1]}
                              : std::string{text[i], ' ', text[i + 1], ' '};
    ++i;
  }
  return separated;
}

Words Segment(std::string_view text, bool words_only) {
  thread_local const std::unique_ptr<icu::BreakIterator> kBreaks = [] {
    UErrorCode status = U_ZERO_ERROR;
    std::unique_ptr<icu::BreakIterator> breaks(
        icu::BreakIterator::createWordInstance(icu::Locale::getRoot(), status));
    Check(U_SUCCESS(status) != 0);
    return breaks;
  }();
  const auto wide = icu::UnicodeString::fromUTF8(text);
  kBreaks->setText(wide);
  Words words;
  for (int32_t start = 0, end = kBreaks->next(); end != icu::BreakIterator::DONE;
       start = end, end = kBreaks->next()) {
    if (words_only ? kBreaks->getRuleStatus() < UBRK_WORD_NONE_LIMIT
                   : IsBlank(wide.char32At(start)))
      continue;
    icu::UnicodeString word(wide, start, end - start);
    if (words_only) word.foldCase();
    word.toUTF8String(words.emplace_back());
  }
  return words;
}

}  // namespace

Words CharactersOf(std::string_view text) { return BetweenBlanks(text, /*whole=*/false); }

Words MtevalWords(std::string_view text) {
  size_t end = 0;
  for (size_t next = 0; next < text.size();) {
    if (!IsBlank(NextCharacter(text, next))) end = next;
  }
  std::string plain(text.substr(0, end));
  // One after the other, so that "&amp;lt;" ends as "<".
  for (const auto& [from, to] :
       {std::pair("<skipped>", ""), std::pair("-\n", ""), std::pair("&quot;", "\""),
        std::pair("&amp;", "&"), std::pair("&lt;", "<"), std::pair("&gt;", ">")}) {
    absl::StrReplaceAll({{from, to}}, &plain);
  }
  std::string spaced = " ";
  for (const char letter : plain) {
    const bool alone = absl::ascii_ispunct(letter) &&
                       std::string_view("',-.").find(letter) == std::string_view::npos;
    spaced += alone ? std::string{' ', letter, ' '} : std::string{letter};
  }
  spaced += ' ';
  const auto digit = [](char letter) { return absl::ascii_isdigit(letter); };
  const auto point = [](char letter) { return letter == '.' || letter == ','; };
  spaced = SeparatePairs(spaced, false, [&](char a, char b) { return !digit(a) && point(b); });
  spaced = SeparatePairs(spaced, true, [&](char a, char b) { return point(a) && !digit(b); });
  spaced = SeparatePairs(spaced, false, [&](char a, char b) { return digit(a) && b == '-'; });
  return BetweenBlanks(spaced, /*whole=*/true);
}

Words IcuTokens(std::string_view text) { return Segment(text, /*words_only=*/false); }

Words IcuWords(std::string_view text) { return Segment(text, /*words_only=*/true); }

Words AsciiWords(std::string_view text) {
  // The dotted capital I and the kelvin sign are all that lower into ASCII from outside it.
  std::string lower = Lower(absl::StrReplaceAll(text, {{"\u0130", "i "}, {"\u212a", "k"}}));
  std::ranges::replace_if(lower, [](char letter) { return !absl::ascii_isalnum(letter); }, ' ');
  return Split(lower, " ");
}

}  // namespace muster

#include "common/scores/words.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <unicode/brkiter.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <array>
#include <format>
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

// Puts spaces between the two characters of each pair that matches, and before or after it. As in a
// regular expression's substitution, pairs don't overlap.
template <typename Matches>
std::string SeparatePairs(std::string_view text, bool space_before, Matches matches) {
  std::string separated;
  for (size_t next = 0; next < text.size();) {
    const size_t start = next;
    const int32_t first = NextCharacter(text, next);
    size_t end = next;
    if (next == text.size() || !matches(first, NextCharacter(text, end))) {
      separated += text.substr(start, next - start);
      continue;
    }
    separated += std::format("{}{} {}{}", space_before ? " " : "", text.substr(start, next - start),
                             text.substr(next, end - next), space_before ? "" : " ");
    next = end;
  }
  return separated;
}

// Puts a space on either side of each character that matches.
std::string SetApart(std::string_view text, bool (*matches)(int32_t)) {
  std::string spaced;
  for (size_t next = 0; next < text.size();) {
    const size_t start = next;
    const bool alone = matches(NextCharacter(text, next));
    spaced.append(alone ? 1 : 0, ' ')
        .append(text.substr(start, next - start))
        .append(alone ? 1 : 0, ' ');
  }
  return spaced;
}

Words AroundAsciiPunctuation(std::string_view text) {
  std::string spaced = SetApart(text, [](int32_t code) {
    return code > 0 && code < 0x80 && absl::ascii_ispunct(code) &&
           std::string_view("',-.").find(static_cast<char>(code)) == std::string_view::npos;
  });
  const auto digit = [](int32_t code) { return code >= '0' && code <= '9'; };
  const auto point = [](int32_t code) { return code == '.' || code == ','; };
  spaced =
      SeparatePairs(spaced, false, [&](int32_t a, int32_t b) { return !digit(a) && point(b); });
  spaced = SeparatePairs(spaced, true, [&](int32_t a, int32_t b) { return point(a) && !digit(b); });
  return SpacedWords(
      SeparatePairs(spaced, false, [&](int32_t a, int32_t b) { return digit(a) && b == '-'; }));
}

// The first range is there because sacreBLEU misspells one beyond U+FFFF, and scores must agree.
bool IsChinese(int32_t code) {
  static constexpr std::array<std::pair<int32_t, int32_t>, 13> kRanges = {{{0x2001, 0x2a6d},
                                                                           {0x2e80, 0x2fdf},
                                                                           {0x2ff0, 0x303f},
                                                                           {0x3100, 0x312f},
                                                                           {0x31a0, 0x31ef},
                                                                           {0x3200, 0x4db5},
                                                                           {0x4e00, 0x9fbb},
                                                                           {0xf900, 0xfa2d},
                                                                           {0xfa30, 0xfa6a},
                                                                           {0xfa70, 0xfad9},
                                                                           {0xfe10, 0xfe1f},
                                                                           {0xfe30, 0xfe4f},
                                                                           {0xff00, 0xffef}}};
  return std::ranges::any_of(
      kRanges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

bool IsOfCategory(int32_t code, uint32_t mask) { return (U_GET_GC_MASK(code) & mask) != 0; }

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

Words SpacedWords(std::string_view text) { return BetweenBlanks(text, /*whole=*/true); }

std::string_view WithoutLastBlanks(std::string_view text) {
  size_t end = 0;
  for (size_t next = 0; next < text.size();) {
    if (!IsBlank(NextCharacter(text, next))) end = next;
  }
  return text.substr(0, end);
}

Words ChrfWords(std::string_view text) {
  Words words;
  for (const std::string& word : SpacedWords(text)) {
    const size_t cut = absl::ascii_ispunct(word.back()) ? word.size() - 1
                       : absl::ascii_ispunct(word[0])   ? 1
                                                        : 0;
    if (cut > 0) words.push_back(word.substr(0, cut));
    words.push_back(word.substr(cut));
  }
  return words;
}

Words ChineseWords(std::string_view text) {
  text = WithoutLastBlanks(text);
  for (size_t next = 0; !text.empty() && IsBlank(NextCharacter(text, next)); next = 0)
    text.remove_prefix(next);
  return AroundAsciiPunctuation(SetApart(text, IsChinese));
}

Words InternationalWords(std::string_view text) {
  const auto number = [](int32_t code) { return IsOfCategory(code, U_GC_N_MASK); };
  const auto mark = [](int32_t code) { return IsOfCategory(code, U_GC_P_MASK); };
  std::string spaced = SeparatePairs(WithoutLastBlanks(text), false,
                                     [&](int32_t a, int32_t b) { return !number(a) && mark(b); });
  spaced = SeparatePairs(spaced, true, [&](int32_t a, int32_t b) { return mark(a) && !number(b); });
  return SpacedWords(
      SetApart(spaced, [](int32_t code) { return IsOfCategory(code, U_GC_S_MASK); }));
}

Words MtevalWords(std::string_view text) {
  std::string plain(WithoutLastBlanks(text));
  // One after the other, so that "&amp;lt;" ends as "<".
  for (const auto& [from, to] :
       {std::pair("<skipped>", ""), std::pair("-\n", ""), std::pair("&quot;", "\""),
        std::pair("&amp;", "&"), std::pair("&lt;", "<"), std::pair("&gt;", ">")}) {
    absl::StrReplaceAll({{from, to}}, &plain);
  }
  return AroundAsciiPunctuation(" " + plain + " ");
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

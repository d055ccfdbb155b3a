#include "worker/trainer/text/text_steps.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "worker/trainer/text/character_map.h"
#include "worker/trainer/text/pattern.h"
#include "worker/trainer/text/piece_files.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

using nlohmann::json;
using Words = TextSteps::Words;

constexpr const char* kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Every text goes through all the steps, and each could make it longer.
constexpr size_t kMaxSteps = 100;
constexpr size_t kMaxStepBytes = 65'536;
constexpr size_t kMaxGrowth = 64;

void RequireSmall(const json& step, size_t steps_before) {
  if (steps_before < kMaxSteps &&
      (step.at("type") == "Precompiled" || step.dump().size() <= kMaxStepBytes))
    return;
  FailInvalid(
      "tokenizer.json: it has more than the limit of {} patterns or steps, or one of over {} "
      "bytes; choose another model",
      kMaxSteps, kMaxStepBytes);
}

void RequireBoundedGrowth(size_t before, size_t after) {
  if (after > kMaxGrowth * before + kMaxStepBytes)
    FailInvalid("tokenizer.json: its steps make a text over {} times as long; choose another model",
                kMaxGrowth);
}

std::string InUnicodeForm(const std::string& text, const std::string& form) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(
      nullptr, form.starts_with("NFK") ? "nfkc" : "nfc",
      form.ends_with('C') ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, status);
  Check(U_SUCCESS(status) != 0);
  std::string out;
  icu::StringByteSink sink(&out);
  normalizer->normalizeUTF8(0, text, sink, nullptr, status);
  return out;
}

std::string Replaced(const std::string& text, const Pattern& pattern, const std::string& content,
                     After after) {
  std::string out;
  size_t done = 0;
  pattern.ForEachMatch(text, [&](size_t start, size_t end) {
    if (end == 0 && after == After::kText) return;  // That is a way to put a space in front.
    out.append(text, done, start - done).append(content);
    done = end;
    RequireBoundedGrowth(text.size(), out.size());
  });
  return out.append(text, done);
}

void AddWord(std::string_view word, Words& words) {
  if (!word.empty()) words.emplace_back(word);
}

void SplitAtSpaces(std::string_view text, Words& words) {
  size_t begin = 0;
  for (size_t start = 0, next = 0; start < text.size(); start = next) {
    if (u_isUWhiteSpace(NextCharacter(text, next)) == 0) continue;
    AddWord(text.substr(begin, start - begin), words);
    begin = next;
  }
  AddWord(text.substr(begin), words);
}

// The pattern's matches are the delimiters, or if it is inverted, all that lies between them.
void SplitAtPattern(std::string_view text, const Pattern& pattern, const std::string& behavior,
                    bool inverted, Words& words) {
  size_t done = 0;
  bool may_join = false;  // The last word can take the next part.
  const auto add = [&](size_t end, bool delimits) {
    const std::string_view part = text.substr(done, end - done);
    done = end;
    if (part.empty() || (delimits && behavior == "Removed")) return;
    const bool joins = may_join && behavior == (delimits ? "MergedWithPrevious" : "MergedWithNext");
    (joins ? words.back() : words.emplace_back()) += part;
    may_join = delimits == (behavior == "MergedWithNext");
  };
  pattern.ForEachMatch(text, [&](size_t start, size_t end) {
    add(start, inverted);
    add(end, !inverted);
  });
  add(text.size(), inverted);
}

void SplitAtMarks(std::string_view text, Words& words) {
  for (size_t end = 0; (end = text.find(kSpaceMark, 1)) != text.npos; text.remove_prefix(end))
    words.emplace_back(text.substr(0, end));
  words.emplace_back(text);
}

}  // namespace

TextSteps::TextSteps(const json& normalizer, const json& pre_tokenizer) {
  try {
    AddNormalizer(normalizer);
    AddSplitter(pre_tokenizer);
  } catch (const json::exception& error) {
    FailInvalid("tokenizer.json: a step isn't as Transformers writes it ({}); save it again",
                Printable(error.what()));
  }
}

void TextSteps::AddNormalizer(const json& step) {
  if (step.is_null()) return;
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const json& each : step.at("normalizers")) AddNormalizer(each);
    return;
  }
  RequireSmall(step, normalizers_.size());
  if (type == "Precompiled") {
    std::string map;
    const json& encoded = step.at("precompiled_charsmap");
    if (!encoded.is_null() && !absl::Base64Unescape(encoded.get<std::string>(), &map))
      FailInvalid("tokenizer.json: precompiled_charsmap is not base64; save the tokenizer again");
    normalizers_.emplace_back(
        [apply = CompileCharacterMap(map)](const std::string& text, After) { return apply(text); });
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    normalizers_.emplace_back(
        [type](const std::string& text, After) { return InUnicodeForm(text, type); });
  } else if (type == "Prepend") {
    normalizers_.emplace_back(
        [prefix = step.at("prepend").get<std::string>()](const std::string& text, After after) {
          return after == After::kText ? text : prefix + text;
        });
  } else if (type == "Replace") {
    normalizers_.emplace_back(
        [pattern = Pattern(step.at("pattern")), content = step.at("content").get<std::string>()](
            const std::string& text, After after) {
          return Replaced(text, pattern, content, after);
        });
  } else if (type == "Strip") {
    normalizers_.emplace_back(
        [left = step.at("strip_left").get<bool>(), right = step.at("strip_right").get<bool>()](
            const std::string& text, After) {
          return std::string(WithoutSpaces(text, left, right));
        });
  } else {
    FailUnsupportedStep(step);
  }
}

void TextSteps::AddSplitter(const json& step) {
  if (step.is_null()) return;
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const json& each : step.at("pretokenizers")) AddSplitter(each);
    return;
  }
  RequireSmall(step, splitters_.size());
  const auto add_pattern = [&](const json& pattern, const std::string& behavior, bool inverted) {
    splitters_.emplace_back(
        [=, pattern = Pattern(pattern)](const std::string& text, After, Words& words) {
          SplitAtPattern(text, pattern, behavior, inverted, words);
        });
  };
  if (type == "WhitespaceSplit") {
    splits_at_spaces_ |= splitters_.empty();
    splitters_.emplace_back(
        [](const std::string& text, After, Words& words) { SplitAtSpaces(text, words); });
  } else if (type == "Digits") {
    add_pattern({{"Regex", step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)"}},
                "Isolated", false);
  } else if (type == "Split" && step.at("behavior") != "Contiguous") {
    add_pattern(step.at("pattern"), step.at("behavior"), step.value("invert", false));
  } else if (type == "ByteLevel" && !std::exchange(byte_level_, true)) {
    if (step.value("add_prefix_space", true)) {
      splitters_.emplace_back([](const std::string& text, After after, Words& words) {
        words.push_back(after == After::kText || text.starts_with(' ') ? text : " " + text);
      });
    }
    if (step.value("use_regex", true)) add_pattern({{"Regex", kGpt2Words}}, "Isolated", false);
    splitters_.emplace_back([](const std::string& text, After, Words& words) {
      words.push_back(ToByteAlphabet(text));
    });
  } else if (type == "Metaspace" && step.at("replacement") == kSpaceMark) {
    const std::string scheme =
        step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
    splitters_.emplace_back(
        [always = scheme == "always", first = scheme == "first",
         splits = step.value("split", true)](std::string text, After after, Words& words) {
          if (text.find(' ') != text.npos) absl::StrReplaceAll({{" ", kSpaceMark}}, &text);
          if ((always ? after != After::kText : first && after == After::kNothing) &&
              !text.starts_with(kSpaceMark))
            text.insert(0, kSpaceMark);
          splits ? SplitAtMarks(text, words) : words.push_back(std::move(text));
        });
  } else {
    FailUnsupportedStep(step);
  }
}

std::string TextSteps::Normalize(std::string text, After after) const {
  const size_t size = text.size();
  for (const Normalizer& step : normalizers_) {
    if (!text.empty()) text = step(std::move(text), after);
    RequireBoundedGrowth(size, text.size());
  }
  return text;
}

TextSteps::Words TextSteps::Split(std::string text, After after) const {
  // Where spaces are dropped, only the mark in front of a word shows that there was one.
  if (splits_at_spaces_ && after == After::kText) after = After::kAddedToken;
  Words words;
  if (!text.empty()) words.push_back(std::move(text));
  for (const Splitter& step : splitters_) {
    Words parts;
    for (std::string& word : words) {
      const After follows = &word == words.data() ? after : After::kAddedToken;
      step(std::move(word), follows, parts);
    }
    words = std::move(parts);
  }
  return words;
}

}  // namespace muster

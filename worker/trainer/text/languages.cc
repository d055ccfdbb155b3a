#include "worker/trainer/text/languages.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/language_codes.h"
#include "common/base/spelling.h"
#include "common/base/text.h"

namespace muster {
namespace {

bool IsCode(std::string_view text) {
  return text.size() >= 2 && absl::ascii_isalpha(text[0]) && std::ranges::all_of(text, [](char x) {
           return absl::ascii_isalnum(x) || x == '_' || x == '-';
         });
}

std::vector<std::string> NearestCodes(const std::string& given, std::vector<std::string> codes) {
  const std::string typed = Lower(given.substr(0, 60));
  const std::string language = ShortLanguageCode(given);
  std::vector<std::pair<size_t, std::string>> ranked;
  for (const std::string& code : codes) {
    const bool same = !language.empty() && ShortLanguageCode(code) == language;
    const size_t by_code =
        EditDistance(typed, Lower(code).substr(0, std::max<size_t>(typed.size(), 3)));
    ranked.emplace_back(same ? 0 : 1 + std::min(by_code, EditDistance(typed, LanguageName(code))),
                        code);
  }
  std::ranges::sort(ranked);
  codes.resize(std::min<size_t>(codes.size(), 4));
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = ranked[i].second;
  return codes;
}

}  // namespace

Languages::Languages(const PieceVocabulary& vocabulary)
    : style_(vocabulary.tags), closed_(style_.IsOnEachSide()) {
  if (style_.place == TagStyle::Place::kNowhere) return;
  // Returns whether it is a tag.
  const auto note = [&](const std::string& text, int32_t id) {
    const bool is_tag = text.starts_with(style_.open) && text.ends_with(style_.close) &&
                        text.size() > style_.open.size() + style_.close.size() &&
                        IsCode(CodeOf(text));
    if (is_tag) ids_[CodeOf(text)] = id;
    return is_tag;
  };
  for (const auto& [text, token] : vocabulary.added_tokens) {
    if (token.special) note(text, token.id);
  }
  // Tags that Muster adds are special, and those that Marian and MADLAD were pretrained with
  // aren't.
  const std::map<std::string, int32_t> special = ids_;
  for (int32_t id = 0;
       style_.place == TagStyle::Place::kInSource && id < std::ssize(vocabulary.pieces); ++id) {
    if (const std::string& text = vocabulary.pieces[id].text; note(text, id))
      closed_ |= !special.contains(CodeOf(text));
  }
  for (const auto& [code, id] : ids_) codes_.push_back(code);
}

std::string Languages::CodeOf(std::string_view text) const {
  if (text.size() > style_.open.size() + style_.close.size() && text.starts_with(style_.open) &&
      text.ends_with(style_.close))
    text = text.substr(style_.open.size(), text.size() - style_.open.size() - style_.close.size());
  return std::string(text);
}

std::vector<std::string> Languages::Fitting(const std::string& name) const {
  if (ids_.contains(name)) return {name};
  const std::scoped_lock lock(mutex_);
  if (found_.size() > 1000) found_.clear();
  const auto [entry, is_new] = found_.try_emplace(name);
  if (is_new) entry->second = LanguagesThatFit(name, codes_);
  return entry->second;
}

std::string Languages::Find(const std::string& given, std::string_view key) const {
  std::string name = CodeOf(Trim(given));
  const std::vector<std::string> fitting = Fitting(name);
  if (fitting.size() == 1) return fitting[0];
  if (!closed_) return name;
  if (!fitting.empty())
    FailInvalid("{} is {}, which this model has several tags for; choose one of {}", key,
                Quoted(given), Join(fitting));
  FailInvalid(
      "{} is {}, and this model has no such language; {}. To train it on a new one, set "
      "model.add_languages: {{NEW: A_RELATED_ONE}}",
      key, Quoted(given),
      codes_.empty() ? "it has none" : "the nearest are " + Join(NearestCodes(name, codes_)));
}

Opening OpeningOf(const TagStyle& style, std::span<const int32_t> target) {
  if (!style.IsOnEachSide()) return {};
  const int32_t tag = style.place == TagStyle::Place::kBeforeEach ? target.front() : target.back();
  return style.starts_decoder ? Opening{.start = tag} : Opening{.forced = tag};
}

}  // namespace muster

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_replace.h>
#include <unicode/regex.h>

#include <queue>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "worker/trainer/text/bpe_rules.h"
#include "worker/trainer/text/segmenter.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

// Cuts words at both ends of each match of a regular expression.
class WordCutter {
 public:
  explicit WordCutter(const std::string& pattern) : text_(pattern) {
    UErrorCode status = U_ZERO_ERROR;
    pattern_.reset(icu::RegexPattern::compile(icu::UnicodeString::fromUTF8(pattern), 0, status));
    Require(status);
  }

  std::vector<std::string_view> Cut(const std::vector<std::string_view>& words) const {
    UErrorCode status = U_ZERO_ERROR;
    const std::unique_ptr<icu::RegexMatcher> matcher(pattern_->matcher(status));
    matcher->setTimeLimit(20'000, status);  // Some seconds for one match, which only a trap needs.
    std::vector<std::string_view> parts;
    for (const std::string_view word : words) {
      const icu::StringPiece bytes(word);
      const icu::LocalUTextPointer text(
          utext_openUTF8(nullptr, bytes.data(), bytes.size(), &status));
      Require(status);
      matcher->reset(text.getAlias());
      int64_t done = 0;
      const auto cut_at = [&](int64_t end) {
        if (end > done) parts.push_back(word.substr(done, end - done));
        done = end;
      };
      while (matcher->find(status) != 0) {
        cut_at(matcher->start64(status));
        cut_at(matcher->end64(status));
      }
      cut_at(std::ssize(word));
    }
    Require(status);
    return parts;
  }

 private:
  void Require(UErrorCode status) const {
    if (U_FAILURE(status) != 0)
      FailInvalid("tokenizer.json: can't split text by {} ({}); choose another model",
                  Quoted(text_), u_errorName(status));
  }

  std::string text_;
  std::unique_ptr<icu::RegexPattern> pattern_;
};

// As the tokenizers library's BPE.
class BpeSegmenter final : public Segmenter {
 public:
  BpeSegmenter(const PieceVocabulary& vocabulary, const BpeRules& rules)
      : rules_(rules), unknown_id_(vocabulary.unknown_id), ids_(IndexOf(vocabulary)) {
    for (const BpeRules::Merge& merge : rules.merges) merges_[{merge.left, merge.right}] = &merge;
    for (const std::string& pattern : rules.cuts) cutters_.emplace_back(pattern);
  }

  void Encode(std::string_view raw, After after, std::vector<int32_t>& ids) const override {
    if (raw.empty()) return;
    std::string text = Normalize(raw);
    const std::string_view space = rules_.byte_level ? " " : kSpaceMark;
    if (!rules_.byte_level) absl::StrReplaceAll({{" ", space}}, &text);
    const bool prefixed =
        rules_.prefix == BpeRules::Prefix::kAlways
            ? after != After::kText
            : rules_.prefix == BpeRules::Prefix::kFirst && after == After::kNothing;
    if (prefixed && (rules_.prefix_before_space || !text.starts_with(space))) text.insert(0, space);
    std::vector<std::string_view> words = {text};
    for (const WordCutter& cutter : cutters_) words = cutter.Cut(words);
    for (const std::string_view word : words)
      EncodeWord(rules_.byte_level ? ToByteAlphabet(word) : word, ids);
  }

  std::string Normalize(std::string_view text) const override {
    return rules_.composes ? Normalized(text, UnicodeForm::kComposed) : std::string(text);
  }

 private:
  std::vector<int32_t> Characters(std::string_view word) const {
    std::vector<int32_t> ids;
    const auto add = [&](std::string_view text) {
      const auto found = ids_.find(text);
      if (found != ids_.end()) ids.push_back(found->second);
      return found != ids_.end();
    };
    for (size_t start = 0, next = 0; start < word.size(); start = next) {
      NextCharacter(word, next);
      const std::string_view character = word.substr(start, next - start);
      if (add(character)) continue;
      const size_t before = ids.size();
      if (rules_.byte_fallback &&
          std::ranges::all_of(character, [&](char byte) { return add(BytePiece(byte)); }))
        continue;
      ids.resize(before);
      if (unknown_id_ >= 0 && (ids.empty() || ids.back() != unknown_id_))
        ids.push_back(unknown_id_);
    }
    return ids;
  }

  // A whole document may be one word, so the candidates are kept in a heap.
  void EncodeWord(std::string_view word, std::vector<int32_t>& out) const {
    if (rules_.whole_words && ids_.contains(word)) return out.push_back(ids_.at(word));
    constexpr int32_t kMerged = -1;
    std::vector<int32_t> ids = Characters(word);
    const auto size = static_cast<int32_t>(ids.size());
    const auto after = [&](int32_t place) {
      for (++place; place < size && ids[place] == kMerged;) ++place;
      return place;
    };
    const auto merge_at = [&](int32_t place) -> const BpeRules::Merge* {
      if (place < 0 || after(place) == size) return nullptr;
      const auto found = merges_.find({ids[place], ids[after(place)]});
      return found == merges_.end() ? nullptr : found->second;
    };
    using Candidate = std::pair<int32_t, int32_t>;  // A rank and a place.
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](int32_t place) {
      if (const BpeRules::Merge* merge = merge_at(place)) candidates.emplace(merge->rank, place);
    };
    for (int32_t place = 0; place < size; ++place) offer(place);
    while (!candidates.empty()) {
      auto [rank, place] = candidates.top();
      candidates.pop();
      const BpeRules::Merge* merge = merge_at(place);
      if (merge == nullptr || merge->rank != rank) continue;
      ids[after(place)] = kMerged;
      ids[place] = merge->result;
      offer(place);
      for (--place; place >= 0 && ids[place] == kMerged;) --place;
      offer(place);
    }
    std::ranges::remove_copy(ids, std::back_inserter(out), kMerged);
  }

  const BpeRules& rules_;
  int32_t unknown_id_;
  IdsByText ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, const BpeRules::Merge*> merges_;
  std::vector<WordCutter> cutters_;
};

}  // namespace

std::unique_ptr<Segmenter> MakeBpeSegmenter(const PieceVocabulary& vocabulary,
                                            const BpeRules& rules) {
  return std::make_unique<BpeSegmenter>(vocabulary, rules);
}

}  // namespace muster

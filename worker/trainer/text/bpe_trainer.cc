#include "worker/trainer/text/bpe_trainer.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_replace.h>
#include <unicode/uchar.h>
#include <unicode/uscript.h>

#include <algorithm>
#include <queue>

#include "common/base/text.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

constexpr double kCoverage = 0.9995;
constexpr int kLongestPiece = 16;

using TextCounts = absl::flat_hash_map<std::string, int64_t>;

UScriptCode ScriptOf(int32_t code) {
  UErrorCode status = U_ZERO_ERROR;
  const UScriptCode script = uscript_getScript(code, &status);
  // Japanese words mix the three, and the mark of a long vowel.
  return script == USCRIPT_HIRAGANA || script == USCRIPT_KATAKANA || code == 0x30fc ? USCRIPT_HAN
                                                                                    : script;
}

// Counts the stretches that a piece may not reach out of.
void CountRuns(std::string_view text, TextCounts& runs) {
  constexpr UScriptCode kAny = USCRIPT_INVALID_CODE;
  size_t run = 0;
  UScriptCode script = kAny;
  bool after_loner = false;
  for (size_t start = 0, next = 0; start < text.size(); start = next) {
    const int32_t code = NextCharacter(text, next);
    const bool space = text.substr(start).starts_with(kSpaceMark);
    const bool loner = u_isdigit(code) != 0 || u_iscntrl(code) != 0;
    const UScriptCode own = space                                 ? kAny
                            : ScriptOf(code) == USCRIPT_INHERITED ? script
                                                                  : ScriptOf(code);
    if (start > run && (space || loner || after_loner || (script != kAny && own != script))) {
      ++runs[text.substr(run, start - run)];
      run = start;
    }
    script = own;
    after_loner = loner;
  }
  if (run < text.size()) ++runs[text.substr(run)];
}

std::vector<std::string_view> EachCharacter(std::string_view text) {
  std::vector<std::string_view> characters;
  for (size_t start = 0, next = 0; start < text.size(); start = next) {
    NextCharacter(text, next);
    characters.push_back(text.substr(start, next - start));
  }
  return characters;
}

// Commonest first.
std::vector<std::string> CoveringCharacters(const TextCounts& runs, int64_t most) {
  TextCounts counts;
  double total = 0;
  for (const auto& [run, count] : runs) {
    for (const std::string_view character : EachCharacter(run)) {
      counts[character] += count;
      total += static_cast<double>(count);
    }
  }
  std::vector<std::pair<int64_t, std::string>> ranked;
  for (const auto& [character, count] : counts) {
    if (character != kSpaceMark) ranked.emplace_back(-count, character);
  }
  std::ranges::sort(ranked);
  // Byte fallback would write a space as the three bytes of its mark.
  std::vector<std::string> characters = {std::string(kSpaceMark)};
  auto covered = static_cast<double>(counts[kSpaceMark]);
  for (const auto& [minus_count, character] : ranked) {
    if (covered >= kCoverage * total || std::ssize(characters) >= most) break;
    covered -= static_cast<double>(minus_count);
    characters.push_back(character);
  }
  return characters;
}

// Merges the commonest pair of neighbours, again and again.
class PairMerger {
 public:
  PairMerger(const TextCounts& runs, std::vector<std::string> characters) {
    for (std::string& character : characters) AddPiece(std::move(character), 1);
    // Short words keep a merge cheap in scripts that use no spaces.
    constexpr size_t kLongestWord = 256;
    for (const auto& [run, count] : runs) {
      words_.push_back({{}, count});
      for (const std::string_view character : EachCharacter(run)) {
        const auto found = ids_.find(character);
        if (found == ids_.end() || words_.back().ids.size() == kLongestWord)
          words_.push_back({{}, count});
        if (found != ids_.end()) words_.back().ids.push_back(found->second);
      }
    }
    for (int32_t word = 0; word < std::ssize(words_); ++word) CountPairs(word, 1, kEveryPiece);
    OfferFresh();
  }

  LearnedBpe Learn(int64_t size) {
    while (std::ssize(learned_.pieces) < size && !candidates_.empty()) {
      Candidate best = candidates_.top();
      candidates_.pop();
      const int64_t count = pairs_[best.pair].count;
      if (count == -best.minus_count) {
        Merge(best);
      } else if (count > 0) {
        best.minus_count = -count;
        candidates_.push(std::move(best));
      }
    }
    return std::move(learned_);
  }

 private:
  using Pair = std::pair<int32_t, int32_t>;
  static constexpr int32_t kEveryPiece = -1;
  static constexpr int32_t kNoPiece = -2;

  struct Word {
    std::vector<int32_t> ids;
    int64_t count = 0;
  };
  struct Occurrences {
    int64_t count = 0;
    std::vector<int32_t> words;  // Some may have lost the pair since.
  };
  // The least is best. No order of a hash table can break a tie.
  struct Candidate {
    int64_t minus_count = 0;
    int length = 0;
    std::string text;
    Pair pair;
    auto operator<=>(const Candidate&) const = default;
  };

  int32_t AddPiece(std::string text, int length) {
    const auto [entry, added] = ids_.emplace(text, lengths_.size());
    if (added) {
      learned_.pieces.push_back(std::move(text));
      lengths_.push_back(length);
    }
    return entry->second;
  }

  // Pairs that hold the piece `fresh` are new to the word.
  void CountPairs(int32_t number, int sign, int32_t fresh) {
    const Word& word = words_[number];
    for (size_t i = 1; i < word.ids.size(); ++i) {
      const Pair pair(word.ids[i - 1], word.ids[i]);
      Occurrences& occurrences = pairs_[pair];
      occurrences.count += sign * word.count;
      if (fresh != kEveryPiece && fresh != pair.first && fresh != pair.second) continue;
      if (occurrences.words.empty() || occurrences.words.back() != number)
        occurrences.words.push_back(number);
      fresh_.insert(pair);
    }
  }

  void OfferFresh() {
    for (const Pair& pair : std::exchange(fresh_, {})) {
      if (const int length = lengths_[pair.first] + lengths_[pair.second]; length <= kLongestPiece)
        candidates_.push({-pairs_[pair].count, length,
                          learned_.pieces[pair.first] + learned_.pieces[pair.second], pair});
    }
  }

  void Merge(const Candidate& best) {
    const auto [left, right] = best.pair;
    learned_.merges.emplace_back(learned_.pieces[left], learned_.pieces[right]);
    const int32_t result = AddPiece(best.text, best.length);
    for (const int32_t word : std::exchange(pairs_[best.pair].words, {})) {
      CountPairs(word, -1, kNoPiece);
      std::vector<int32_t>& ids = words_[word].ids;
      size_t kept = 0;
      for (size_t i = 0; i < ids.size(); ++i) {
        const bool matches = ids[i] == left && i + 1 < ids.size() && ids[i + 1] == right;
        ids[kept++] = matches ? result : ids[i];
        if (matches) ++i;
      }
      ids.resize(kept);
      CountPairs(word, 1, result);
    }
    OfferFresh();
  }

  LearnedBpe learned_;
  std::vector<int> lengths_;  // Of each piece, in characters.
  absl::flat_hash_map<std::string, int32_t> ids_;
  std::vector<Word> words_;
  absl::flat_hash_map<Pair, Occurrences> pairs_;
  absl::flat_hash_set<Pair> fresh_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates_;
};

}  // namespace

LearnedBpe LearnBpe(std::span<const std::string> texts, int64_t size) {
  TextCounts runs;
  for (const std::string& text : texts)
    CountRuns(absl::StrReplaceAll(" " + text, {{" ", kSpaceMark}}), runs);
  return PairMerger(runs, CoveringCharacters(runs, size)).Learn(size);
}

}  // namespace muster

#include "common/scores/metrics.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/scores/stemmer.h"
#include "common/scores/words.h"

namespace muster {
namespace {

using Overlap = Tally::Overlap;

// One example's texts, with each distinct word as one symbol, so that an n-gram is a substring.
class Spelled {
 public:
  Spelled(std::string_view hypothesis_text, std::span<const std::string> reference_texts,
          const std::function<Words(std::string_view)>& split) {
    absl::flat_hash_map<std::string, char32_t> symbols;
    const auto spell = [&](std::string_view text) {
      std::u32string spelled;
      for (const std::string& word : split(text))
        spelled += symbols.try_emplace(word, symbols.size()).first->second;
      return spelled;
    };
    hypothesis = spell(hypothesis_text);
    for (const std::string& text : reference_texts) references.push_back(spell(text));
  }

  std::u32string hypothesis;
  std::vector<std::u32string> references;
};

using GramCounts = absl::flat_hash_map<std::u32string_view, int>;

GramCounts GramsOf(std::u32string_view text, size_t order) {
  GramCounts counts;
  for (size_t i = 0; i + order <= text.size(); ++i) ++counts[text.substr(i, order)];
  return counts;
}

// An n-gram is shared as often as the reference that has most of it allows.
Overlap OverlapOf(std::u32string_view hypothesis, std::span<const std::u32string> references,
                  size_t order) {
  GramCounts allowed;
  Overlap overlap;
  for (const std::u32string& reference : references) {
    for (const auto& [gram, count] : GramsOf(reference, order)) {
      allowed[gram] = std::max(allowed[gram], count);
      overlap.reference += count;
    }
  }
  for (const auto& [gram, count] : GramsOf(hypothesis, order)) {
    overlap.hypothesis += count;
    overlap.shared += std::min(count, allowed[gram]);
  }
  return overlap;
}

Tally::BleuCounts CountBleu(const Spelled& texts) {
  Tally::BleuCounts counts;
  for (size_t i = 0; i < counts.size(); ++i)
    counts[i] = OverlapOf(texts.hypothesis, texts.references, i + 1);
  // The brevity penalty goes by the reference of the nearest length, or the shorter of two.
  counts[0].reference = static_cast<double>(
      std::ranges::min(texts.references, {}, [&](const std::u32string& reference) {
        return std::pair(std::abs(std::ssize(reference) - std::ssize(texts.hypothesis)),
                         reference.size());
      }).size());
  return counts;
}

// With mteval's smoothing: the k-th order that shares nothing counts as sharing 1/2^k.
double Bleu(std::span<const Overlap> orders) {
  if (orders.front().shared == 0 || orders.back().hypothesis == 0) return 0;
  double logarithms = 0;
  double stand_in = 1;
  for (const Overlap& order : orders) {
    if (order.shared == 0) stand_in /= 2;
    logarithms += std::log((order.shared == 0 ? stand_in : order.shared) / order.hypothesis);
  }
  const double brevity = std::min(0.0, 1 - orders[0].reference / orders[0].hypothesis);
  return 100 * std::exp(brevity + logarithms / static_cast<double>(orders.size()));
}

double Chrf(const Tally::ChrfCounts& orders) {
  double precision = 0;
  double recall = 0;
  int present = 0;
  for (const Overlap& order : orders) {
    if (order.hypothesis == 0 || order.reference == 0) continue;
    precision += order.shared / order.hypothesis;
    recall += order.shared / order.reference;
    ++present;
  }
  // Recall weighs twice as much as precision.
  return precision == 0 ? 0 : 100 * 5 * precision * recall / (4 * precision + recall) / present;
}

// Each is against the reference that suits the hypothesis best.
std::array<Tally::ChrfCounts, 2> CountChrf(const Spelled& characters, const Spelled& words) {
  std::vector<Tally::ChrfCounts> plain;
  std::vector<Tally::ChrfCounts> with_words;
  for (size_t which = 0; which < characters.references.size(); ++which) {
    const auto count = [&](const Spelled& texts, std::span<Overlap> orders) {
      const std::u32string& reference = texts.references[which];
      for (size_t i = 0; i < orders.size() && i < reference.size(); ++i)
        orders[i] = OverlapOf(texts.hypothesis, {&reference, 1}, i + 1);
    };
    count(characters, std::span(plain.emplace_back()).first(6));
    count(words, std::span(with_words.emplace_back(plain.back())).last(2));
  }
  return {std::ranges::max(plain, {}, Chrf), std::ranges::max(with_words, {}, Chrf)};
}

Overlap LongestCommonSubsequence(std::u32string_view hypothesis, std::u32string_view reference) {
  std::vector<int> lengths(reference.size() + 1);
  for (const char32_t word : hypothesis) {
    int diagonal = 0;
    for (size_t i = 1; i < lengths.size(); ++i)
      diagonal = std::exchange(lengths[i], word == reference[i - 1]
                                               ? diagonal + 1
                                               : std::max(lengths[i], lengths[i - 1]));
  }
  return {static_cast<double>(hypothesis.size()), static_cast<double>(reference.size()),
          static_cast<double>(lengths.back())};
}

// The F1 of ROUGE-1, -2 and -L, each against the reference that suits it best.
Tally::RougeSums Rouge(const Spelled& texts) {
  Tally::RougeSums best{};
  for (const std::u32string& reference : texts.references) {
    const std::array overlaps = {OverlapOf(texts.hypothesis, {&reference, 1}, 1),
                                 OverlapOf(texts.hypothesis, {&reference, 1}, 2),
                                 LongestCommonSubsequence(texts.hypothesis, reference)};
    for (size_t i = 0; i < best.size(); ++i)
      best[i] =
          std::max(best[i], 200 * overlaps[i].shared /
                                std::max(overlaps[i].hypothesis + overlaps[i].reference, 1.0));
  }
  return best;
}

Words AsciiStems(std::string_view text) {
  Words words = AsciiWords(text);
  for (std::string& word : words) word = PorterStem(std::move(word));
  return words;
}

void AddTo(double& sum, double more) { sum += more; }

void AddTo(Overlap& sum, const Overlap& more) {
  sum.hypothesis += more.hypothesis;
  sum.reference += more.reference;
  sum.shared += more.shared;
}

template <typename Value, size_t kSize>
void AddTo(std::array<Value, kSize>& sums, const std::array<Value, kSize>& more) {
  for (size_t i = 0; i < kSize; ++i) AddTo(sums[i], more[i]);
}

}  // namespace

Tally::Tally(std::string_view hypothesis, std::span<const std::string> references,
             const PieceSplitter& pieces)
    : examples_(1),
      bleu_{CountBleu({hypothesis, references, MtevalWords}),
            CountBleu({hypothesis, references, IcuTokens}),
            CountBleu({hypothesis, references, ChineseWords}),
            CountBleu({hypothesis, references, InternationalWords}),
            CountBleu({hypothesis, references, CharactersOf}),
            pieces.split ? CountBleu({hypothesis, references, pieces.split}) : BleuCounts()},
      chrf_(CountChrf({hypothesis, references, CharactersOf}, {hypothesis, references, ChrfWords})),
      rouge_{Rouge({hypothesis, references, IcuWords}), Rouge({hypothesis, references, AsciiWords}),
             Rouge({hypothesis, references, AsciiStems})} {}

Tally& Tally::operator+=(const Tally& other) {
  examples_ += other.examples_;
  AddTo(bleu_, other.bleu_);
  AddTo(chrf_, other.chrf_);
  AddTo(rouge_, other.rouge_);
  return *this;
}

MetricValues Tally::Values() const {
  const auto bleu = [&](int kind, int orders) {
    return Bleu(std::span(bleu_[kind]).first(orders));
  };
  const auto rouge = [&](int kind, int which) {
    return rouge_[kind][which] / std::max(examples_, 1.0);
  };
  return {bleu(0, 4),  bleu(0, 1),  Chrf(chrf_[0]), rouge(0, 0), rouge(0, 1),
          rouge(0, 2), bleu(1, 4),  bleu(1, 1),     rouge(1, 0), rouge(1, 1),
          rouge(1, 2), rouge(2, 0), rouge(2, 1),    rouge(2, 2), Chrf(chrf_[1]),
          bleu(2, 4),  bleu(3, 4),  bleu(4, 4),     bleu(5, 4)};
}

}  // namespace muster

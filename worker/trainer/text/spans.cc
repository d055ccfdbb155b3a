#include "worker/trainer/text/spans.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {
namespace {

// The ends of `parts` runs that make up `total`. None is empty unless `total` is 0.
std::vector<int64_t> RandomEnds(int64_t total, int64_t parts, uint64_t key) {
  std::vector<int64_t> ends(std::max<int64_t>(total - 1, 0));
  std::iota(ends.begin(), ends.end(), 1);
  for (uint64_t i = 0; i + 1 < static_cast<uint64_t>(parts); ++i)
    std::swap(ends[i], ends[i + HashWords({key, i}) % (ends.size() - i)]);
  ends.resize(parts - 1);
  std::ranges::sort(ends);
  ends.push_back(total);
  return ends;
}

}  // namespace

SpanCorruption::SpanCorruption(const Tokenizer& tokenizer)
    : sentinels_(tokenizer.Sentinels()), sorted_(sentinels_), end_id_(tokenizer.end_id()) {
  if (sentinels_.empty()) {
    FailInvalid(
        "hiding spans needs sentinel tokens such as <extra_id_0>, and this tokenizer has none; "
        "choose another model, or train on inputs and outputs");
  }
  std::ranges::sort(sorted_);
}

bool SpanCorruption::IsSentinel(int32_t token) const {
  return std::ranges::binary_search(sorted_, token);
}

CorruptedText SpanCorruption::Corrupt(std::span<const int32_t> tokens, uint64_t key) const {
  const auto rounded = [](double value) { return std::max<int64_t>(std::llrint(value), 1); };
  const int64_t hidden = rounded(0.15 * static_cast<double>(tokens.size()));
  const int64_t spans = std::min(rounded(static_cast<double>(hidden) / 3), std::ssize(sentinels_));
  const std::vector<int64_t> shown_ends = RandomEnds(std::ssize(tokens) - hidden, spans, key);
  const std::vector<int64_t> hidden_ends = RandomEnds(hidden, spans, ~key);
  CorruptedText text;
  auto next = tokens.begin();
  for (int64_t span = 0; span < spans; ++span) {
    const auto end = tokens.begin() + shown_ends[span] + hidden_ends[span];
    const auto start = end - hidden_ends[span] + (span == 0 ? 0 : hidden_ends[span - 1]);
    text.source.insert(text.source.end(), next, start);
    text.source.push_back(sentinels_[span]);
    text.target.push_back(sentinels_[span]);
    text.target.insert(text.target.end(), start, end);
    next = end;
  }
  text.source.push_back(end_id_);
  text.target.push_back(end_id_);
  return text;
}

std::vector<int32_t> SpanCorruption::Restore(std::span<const int32_t> source,
                                             std::span<const int32_t> target) const {
  std::vector<int32_t> tokens;
  size_t next = 0;
  for (const int32_t token : source.first(source.size() - 1)) {
    if (!IsSentinel(token)) {
      tokens.push_back(token);
      continue;
    }
    for (++next; next + 1 < target.size() && !IsSentinel(target[next]); ++next)
      tokens.push_back(target[next]);
  }
  return tokens;
}

}  // namespace muster

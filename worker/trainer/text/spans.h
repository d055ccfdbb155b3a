// T5's span corruption (Raffel et al., 2020): 15% of a text's tokens are hidden, in spans of 3 on
// average. The source has a sentinel for each span, and the target has each after its sentinel.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace muster {

class Tokenizer;

struct CorruptedText {
  std::vector<int32_t> source;
  std::vector<int32_t> target;
};

class SpanCorruption {
 public:
  // Throws kInvalid if the tokenizer has no sentinels.
  explicit SpanCorruption(const Tokenizer& tokenizer);

  bool IsSentinel(int32_t token) const;
  // `tokens` is not empty and holds no sentinel. The key decides where the spans are, and never
  // the lengths of the result.
  CorruptedText Corrupt(std::span<const int32_t> tokens, uint64_t key) const;
  // Undoes it.
  std::vector<int32_t> Restore(std::span<const int32_t> source,
                               std::span<const int32_t> target) const;

 private:
  std::vector<int32_t> sentinels_;
  std::vector<int32_t> sorted_;
  int32_t end_id_;
};

}  // namespace muster

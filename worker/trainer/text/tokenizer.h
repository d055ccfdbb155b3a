#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/trainer/text/vocabulary.h"

namespace muster {

// Marian has one set of rules for inputs, and another for outputs. A continuation gets no space in
// front, unless the tokenizer gives every word one.
enum class TextRole : uint8_t { kInput, kOutput, kContinuation };

// Gives the ids that Transformers gives. Safe to share between threads.
class Tokenizer {
 public:
  explicit Tokenizer(PieceVocabulary vocabulary);
  ~Tokenizer();

  // `text` is UTF-8. No token is added at either end.
  std::vector<int32_t> Encode(std::string_view text, TextRole role = TextRole::kInput) const;

  // As Transformers decodes. Special tokens, the unknown one among them, are left out unless
  // wanted.
  std::string Decode(std::span<const int32_t> ids, bool with_special = false) const;
  // What the tokens stand for, however the vocabulary spells them. It may not be whole characters.
  std::string Bytes(std::span<const int32_t> ids) const;
  // What Encode makes of a text before it splits it.
  std::string Normalize(std::string_view text, TextRole role = TextRole::kInput) const;
  // The ids of <extra_id_0>, <extra_id_1> and so on, as far as it has them.
  std::vector<int32_t> Sentinels() const;

  bool KeepsLineBreaks() const;
  // A text's tokens are then those of its lines, one after another.
  bool SplitsAtSpaces() const;
  bool IsByteLevel() const;
  // Empty unless it is an added token.
  std::string_view TextOfAdded(int32_t id) const;
  // Whether it is a special token of the sort that starts or ends a text or a turn.
  bool IsFraming(int32_t id) const;
  // One more than the highest id.
  int32_t size() const;
  const PieceVocabulary& vocabulary() const;
  // Equal only for tokenizers that encode alike.
  const std::string& identity() const { return vocabulary().identity; }
  int32_t end_id() const { return vocabulary().end_id; }
  int32_t unknown_id() const { return vocabulary().unknown_id; }

 private:
  struct Tables;
  std::unique_ptr<const Tables> tables_;
};

}  // namespace muster

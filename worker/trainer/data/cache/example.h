// What examples of every kind have in common on their way into a cached file.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/models/text_spec.h"
#include "worker/trainer/data/cache/cached_file.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {

struct TokenizerOptions {
  const Tokenizer* tokenizer = nullptr;  // With none, examples have their text and no tokens.
  int threads = 1;
  TextSpec text;
};

struct EncodedExample {
  ExampleRecord record;  // Without its offset and labels.
  std::string body;

  std::vector<int32_t> Source() const { return TokensAt(0, record.source_tokens); }
  std::vector<int32_t> Target() const {
    return TokensAt(record.source_tokens, record.target_tokens);
  }
  std::vector<int32_t> TokensAt(size_t first, size_t count) const;
};

// A text, with what is known of it.
struct Passage {
  Passage(std::string given, const Tokenizer* tokenizer, TextRole role = TextRole::kInput);

  std::string text;
  std::vector<int32_t> tokens;
  size_t length = 0;   // In tokens, or with no tokenizer in characters.
  uint64_t hash = 0;   // Whatever the spacing and Unicode form.
  uint32_t flags = 0;  // ExampleRecord's.
};

// As Passage::hash.
uint64_t HashOfText(std::string_view text);
// The same without any tag or words at its start that ask for a translation. 0 for a blank text.
uint64_t HashOfSentence(std::string_view text);

struct ExampleParts {
  std::string_view source_text;
  std::string_view target_text;
  std::span<const int32_t> source;
  std::span<const int32_t> target;
  const Question* choices = nullptr;
  int32_t unknown_id = -1;
  bool sign = false;
  std::span<const int32_t> rest_of_prompt;
  Json notes;  // Any that are known already.
};

// Writes the body, and those of the record's fields that describe it.
EncodedExample MakeExample(const ExampleParts& parts);

}  // namespace muster

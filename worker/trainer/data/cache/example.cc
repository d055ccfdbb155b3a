#include "worker/trainer/data/cache/example.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstring>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "worker/trainer/data/cache/signature.h"
#include "worker/trainer/kernels/hash.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {
namespace {

// FNV-1a over the text with its spacing evened out.
uint64_t HashComposed(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  bool after_space = false;
  for (const char letter : Trim(text)) {
    const bool space = absl::ascii_isspace(letter);
    if (!space || !after_space)
      hash = (hash ^ static_cast<uint8_t>(space ? ' ' : letter)) * 0x100000001b3;
    after_space = space;
  }
  return HashWords({hash});
}

template <typename Value>
void AppendBytes(std::span<const Value> values, std::string& body) {
  body.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

uint64_t HashOfText(std::string_view text) {
  return HashComposed(Normalized(text, UnicodeForm::kComposed));
}

Passage::Passage(std::string given, const Tokenizer* tokenizer, TextRole role)
    : text(std::move(given)) {
  const bool ascii =
      std::ranges::all_of(text, [](char letter) { return static_cast<uint8_t>(letter) < 0x80; });
  const std::string composed = ascii ? text : Normalized(text, UnicodeForm::kComposed);
  hash = HashComposed(composed);
  if (composed.size() < text.size()) {
    flags |= ExampleRecord::kDecomposed;
  } else if (!ascii && composed == text && !IsNormalized(text, UnicodeForm::kDecomposed)) {
    flags |= ExampleRecord::kComposed;
  }
  if (tokenizer == nullptr) {
    length = CountCharacters(text);
    return;
  }
  tokens = tokenizer->Encode(text, role);
  length = tokens.size();
  if (const std::string kept = ascii ? text : tokenizer->Normalize(text, role);
      kept != text && CountMarks(kept) < CountMarks(text))
    flags |= ExampleRecord::kLostMarks;
}

std::vector<int32_t> EncodedExample::TokensAt(size_t first, size_t count) const {
  std::vector<int32_t> tokens(count);
  std::memcpy(tokens.data(), body.data() + first * sizeof(int32_t), count * sizeof(int32_t));
  return tokens;
}

EncodedExample MakeExample(const ExampleParts& parts) {
  EncodedExample example;
  auto& [record, body] = example;
  const auto note_largest = [&](std::span<const int32_t> tokens) {
    for (const int32_t token : tokens) record.largest_token = std::max(record.largest_token, token);
  };
  for (const std::span<const int32_t> tokens : {parts.source, parts.target}) {
    AppendBytes(tokens, body);
    note_largest(tokens);
    record.unknown_tokens += std::ranges::count(tokens, parts.unknown_id);
  }
  record.source_tokens = parts.source.size();
  record.target_tokens = parts.target.size();
  if (parts.sign) {
    const Signature signature{SketchOf(parts.source_text), SketchOf(parts.target_text)};
    AppendBytes<Signature>({&signature, 1}, body);
    record.flags |= ExampleRecord::kSigned;
  }
  record.source_bytes = parts.source_text.size();
  record.target_bytes = parts.target_text.size();
  body += parts.source_text;
  body += parts.target_text;
  if (const Question* choices = parts.choices) {
    body += Json::array({choices->texts, choices->tokens, choices->answer}).dump() + '\0';
    std::ranges::for_each(choices->tokens, note_largest);
    record.flags |= ExampleRecord::kChoices;
  } else if (const std::span<const int32_t> rest = parts.rest_of_prompt; !rest.empty()) {
    body += Json(std::vector(rest.begin(), rest.end())).dump() + '\0';
    note_largest(rest);
    record.flags |= ExampleRecord::kLongerPrompt;
  }
  body.resize((body.size() + 7) / 8 * 8);
  return example;
}

}  // namespace muster

#include "worker/trainer/data/cache/example.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstring>

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "worker/trainer/data/cache/signature.h"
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

// Scores take any kind of space for a space, so those don't count.
bool HasCompatibilityForms(const std::string& text) {
  if (IsNormalized(text, UnicodeForm::kCompatible)) return false;
  const std::string spaced = absl::StrReplaceAll(
      text, {{"\u00a0", " "}, {"\u202f", " "}, {"\u2009", " "}, {"\u3000", " "}});
  return Normalized(spaced, UnicodeForm::kCompatible) != Normalized(spaced, UnicodeForm::kComposed);
}

}  // namespace

uint64_t HashOfText(std::string_view text) {
  return HashComposed(Normalized(text, UnicodeForm::kComposed));
}

uint64_t HashOfSentence(std::string_view text) {
  text = Trim(text);
  for (const auto& [open, close] :
       {std::pair("<2", ">"), std::pair(">>", "<<"), std::pair("translate ", ":")}) {
    const size_t end = text.substr(0, 80).find(close);
    if (absl::StartsWithIgnoreCase(text, open) && end != text.npos)
      text = Trim(text.substr(end + std::string_view(close).size()));
  }
  return text.empty() ? 0 : HashOfText(text);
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
  if (std::ranges::any_of(tokens, [&](int32_t token) { return tokenizer->IsFraming(token); }))
    flags |= ExampleRecord::kOwnSpecials;
  const std::string kept = ascii ? text : tokenizer->Normalize(text, role);
  if (kept == text) return;
  if (CountMarks(kept) < CountMarks(text)) flags |= ExampleRecord::kLostMarks;
  if (role != TextRole::kInput && HasCompatibilityForms(text) && !HasCompatibilityForms(kept))
    flags |= ExampleRecord::kUnreachable;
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
  Json notes = parts.notes;
  if (const Question* choices = parts.choices) {
    notes["choices"] = Json::array({choices->texts, choices->tokens, choices->answer});
    std::ranges::for_each(choices->tokens, note_largest);
    record.flags |= ExampleRecord::kChoices;
  } else if (const std::span<const int32_t> rest = parts.rest_of_prompt; !rest.empty()) {
    notes["prompt"] = std::vector(rest.begin(), rest.end());
    note_largest(rest);
    record.flags |= ExampleRecord::kLongerPrompt;
  }
  if (!notes.is_null()) {
    body += notes.dump() + '\0';
    record.flags |= ExampleRecord::kNotes;
  }
  if (std::ranges::count(parts.target, parts.unknown_id) > 0)
    record.flags |= ExampleRecord::kUnknownOutput;
  body.resize((body.size() + 7) / 8 * 8);
  return example;
}

}  // namespace muster

#include "worker/trainer/data/cache/documents.h"

#include <algorithm>

#include "common/base/hash.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {
namespace {

// Gives each run of `size` tokens its part of the text. The parts add up to the text exactly, so
// bits per byte don't depend on the cuts. It goes backwards as the first token may add a space.
std::vector<std::string_view> TextsOfRuns(std::string_view text, std::span<const int32_t> tokens,
                                          size_t size, size_t runs, const Tokenizer& tokenizer) {
  std::vector<std::string_view> texts(runs);
  size_t exact = text.size();
  for (size_t run = runs - 1; run > 0; --run) {
    const size_t first = std::min(run * size, tokens.size());
    exact -= std::min(exact, tokenizer.Bytes(tokens.subspan(first)).size());
    size_t start = std::min(exact, text.size());
    while (start > 0 && start < text.size() && (text[start] & 0xc0) == 0x80) --start;
    texts[run] = text.substr(start);
    text = text.substr(0, start);
    tokens = tokens.first(first);
  }
  texts[0] = text;
  return texts;
}

}  // namespace

DocumentEncoder::DocumentEncoder(const ReadingSettings& data, const TokenizerOptions& options)
    : options_(options),
      piece_tokens_(options.text.PredictsDocuments() ? data.max_target_tokens
                                                     : data.max_source_tokens - 1),
      sign_(data.signs),
      first_rules_(data.FirstRules()) {}

const SpanCorruption& DocumentEncoder::Corruption() const {
  const std::scoped_lock lock(mutex_);
  return corruption_ ? *corruption_ : corruption_.emplace(*options_.tokenizer);
}

std::vector<EncodedExample> DocumentEncoder::Pieces(Passage& passage) const {
  const Tokenizer& tokenizer = *options_.tokenizer;
  std::vector<int32_t>& tokens = passage.tokens;
  const SpanCorruption* corruption = options_.text.PredictsDocuments() ? nullptr : &Corruption();
  if (corruption != nullptr)
    std::erase_if(tokens, [&](int32_t token) { return corruption->IsSentinel(token); });
  // A text that brings its own first and last tokens doesn't get them twice.
  if (!first_rules_ && !tokens.empty() && tokens.back() == tokenizer.end_id()) tokens.pop_back();
  if (!first_rules_ && !tokens.empty() && tokens[0] == tokenizer.vocabulary().begin_id)
    tokens.erase(tokens.begin());
  const size_t own = tokens.size();
  if (corruption == nullptr || tokens.empty()) tokens.push_back(tokenizer.end_id());
  const size_t count = (tokens.size() + piece_tokens_ - 1) / piece_tokens_;
  const std::vector<std::string_view> texts =
      TextsOfRuns(passage.text, std::span(tokens).first(own), piece_tokens_, count, tokenizer);

  std::vector<EncodedExample> pieces;
  int32_t before = tokenizer.vocabulary().begin_id.value_or(tokenizer.end_id());
  for (size_t first = 0; first < tokens.size(); first += piece_tokens_) {
    const std::span<const int32_t> piece =
        std::span(tokens).subspan(first, std::min(piece_tokens_, tokens.size() - first));
    const auto [source, target] =
        corruption != nullptr
            ? corruption->Corrupt(piece, HashWords({passage.hash, first}))
            : CorruptedText{{std::exchange(before, piece.back())}, {piece.begin(), piece.end()}};
    pieces.push_back(MakeExample(
        {"", texts[pieces.size()], source, target, nullptr, tokenizer.unknown_id(), sign_}));
    pieces.back().record.source_length = source.size();
    pieces.back().record.target_length = target.size();
  }
  return pieces;
}

std::vector<EncodedExample> DocumentEncoder::Encode(const Dialogue& document) const {
  Passage passage(document.prefix + document.turns[0].text, options_.tokenizer);
  std::vector<EncodedExample> pieces;
  if (options_.tokenizer != nullptr) {
    pieces = Pieces(passage);
  } else {
    pieces = {MakeExample({.target_text = passage.text, .sign = sign_})};
    pieces[0].record.target_length = passage.length;
  }
  const uint64_t group = document.group.empty() ? passage.hash : HashOfText(document.group);
  for (uint64_t i = 0; i < pieces.size(); ++i) {
    ExampleRecord& record = pieces[i].record;
    record.flags |= passage.flags | ExampleRecord::kDocument;
    if (i > 0) record.flags |= ExampleRecord::kContinued;
    record.hash = HashWords({passage.hash, i});
    record.group = group;
    record.line = document.line;
  }
  return pieces;
}

}  // namespace muster

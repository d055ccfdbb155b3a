#include "worker/trainer/text/tokenizer.h"

#include <absl/strings/str_replace.h>
#include <unicode/unistr.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/unicode.h"
#include "worker/trainer/text/added_tokens.h"
#include "worker/trainer/text/spelling.h"
#include "worker/trainer/text/word_model.h"

namespace muster {

struct Tokenizer::Tables {
  explicit Tables(PieceVocabulary loaded)
      : vocabulary(std::move(loaded)),
        size(vocabulary.size()),
        steps(vocabulary.normalizer, vocabulary.pre_tokenizer) {
    for (const std::string& model : vocabulary.sentencepiece_models)
      models.push_back(MakeSentencePieceModel(vocabulary, model));
    if (models.empty())
      models.push_back(vocabulary.kind == PieceVocabulary::Kind::kUnigram
                           ? MakeUnigramModel(vocabulary)
                           : MakeBpeModel(vocabulary));
    for (const auto& entry : vocabulary.added_tokens) {
      const auto& [text, token] = entry;
      (token.normalized ? added_after : added_before)
          .Add(token.normalized ? steps.Normalize(text, After::kNothing) : text, token);
      added_by_id[token.id] = &entry;
    }
    const TextSteps::Words words =
        steps.Split(steps.Normalize("a", After::kNothing), After::kNothing);
    adds_space = !words.empty() && words[0].starts_with(kSpaceMark);
  }

  const WordModel& ModelFor(TextRole role) const {
    return *(role == TextRole::kInput ? models.front() : models.back());
  }

  PieceVocabulary vocabulary;
  int32_t size;
  TextSteps steps;
  std::vector<std::unique_ptr<WordModel>> models;
  AddedTokenMatcher added_before, added_after;  // Before normalisation, and after it.
  std::map<int32_t, const std::pair<const std::string, PieceVocabulary::Added>*> added_by_id;
  bool adds_space = false;
};

Tokenizer::Tokenizer(PieceVocabulary vocabulary)
    : tables_(std::make_unique<Tables>(std::move(vocabulary))) {
  // Models are checked against size(), so an id past it would be read from outside their tables.
  const int32_t id = std::max(unknown_id(), tables_->vocabulary.begin_id.value_or(-1));
  if (id >= size())
    FailInvalid("the tokenizer uses the id {}, but has no such token; save it again", id);
}

Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::Encode(std::string_view text, TextRole role) const {
  std::vector<int32_t> ids;
  const auto encode_normalized = [&](std::string_view part, After after) {
    for (const std::string& word : tables_->steps.Split(std::string(part), after))
      tables_->ModelFor(role).Encode(word, ids);
  };
  tables_->added_before.Encode(
      text, role == TextRole::kContinuation ? After::kText : After::kNothing, ids,
      [&](std::string_view part, After after) {
        tables_->added_after.Encode(tables_->steps.Normalize(std::string(part), after), after, ids,
                                    encode_normalized);
      });
  return ids;
}

std::string Tokenizer::Bytes(std::span<const int32_t> ids) const {
  const std::vector<PieceVocabulary::Piece>& pieces = vocabulary().pieces;
  std::string bytes;
  for (const int32_t id : ids) {
    if (const std::string_view added = TextOfAdded(id); !added.empty()) {
      bytes += absl::StrReplaceAll(added, {{kSpaceMark, " "}});
    } else if (id >= std::ssize(pieces)) {
      continue;  // Models often have more rows than their tokenizer has pieces.
    } else if (IsByteLevel()) {
      bytes += FromByteAlphabet(pieces[id].text);
    } else if (const auto byte = ByteOfPiece(pieces[id].text); byte && vocabulary().byte_fallback) {
      bytes += static_cast<char>(*byte);
    } else {
      bytes += absl::StrReplaceAll(pieces[id].text, {{kSpaceMark, " "}});
    }
  }
  return bytes;
}

std::string Tokenizer::Decode(std::span<const int32_t> ids, bool with_special) const {
  std::vector<int32_t> shown;
  std::ranges::copy_if(ids, std::back_inserter(shown), [&](int32_t id) {
    const auto added = tables_->added_by_id.find(id);
    return with_special || added == tables_->added_by_id.end() || !added->second->second.special;
  });
  std::string text;
  icu::UnicodeString::fromUTF8(Bytes(shown)).toUTF8String(text);  // Marks any broken character.
  if (vocabulary().kind == PieceVocabulary::Kind::kBytes)
    return absl::StrReplaceAll(text, {{"\ufffd", ""}});
  if (vocabulary().kind == PieceVocabulary::Kind::kSentencePiece)
    return std::string(WithoutSpaces(text, true, true));
  return tables_->adds_space && text.starts_with(' ') ? text.substr(1) : text;
}

std::string Tokenizer::Normalize(std::string_view text, TextRole role) const {
  return tables_->ModelFor(role).Normalize(
      tables_->steps.Normalize(std::string(text), After::kText));
}

std::vector<int32_t> Tokenizer::Sentinels() const {
  std::map<std::string, int32_t> ids;
  for (const auto& [text, token] : vocabulary().added_tokens) ids[text] = token.id;
  // mT5's are ordinary pieces, and those are what it was pretrained with.
  for (int32_t id = 0; id < std::ssize(vocabulary().pieces); ++id) {
    if (const std::string& text = vocabulary().pieces[id].text; text.starts_with("▁<extra_id_"))
      ids[text.substr(kSpaceMark.size())] = id;
  }
  std::vector<int32_t> sentinels;
  for (auto found = ids.find("<extra_id_0>"); found != ids.end();
       found = ids.find(std::format("<extra_id_{}>", sentinels.size())))
    sentinels.push_back(found->second);
  return sentinels;
}

bool Tokenizer::KeepsLineBreaks() const {
  return Bytes(Encode("\n", TextRole::kContinuation)).find('\n') != std::string::npos;
}

bool Tokenizer::SplitsAtSpaces() const { return tables_->steps.splits_at_spaces(); }
bool Tokenizer::IsByteLevel() const { return tables_->steps.byte_level(); }

std::string_view Tokenizer::TextOfAdded(int32_t id) const {
  const auto added = tables_->added_by_id.find(id);
  return added == tables_->added_by_id.end() ? std::string_view() : added->second->first;
}

bool Tokenizer::IsFraming(int32_t id) const {
  const auto added = tables_->added_by_id.find(id);
  if (added == tables_->added_by_id.end() || id == unknown_id()) return false;
  const auto& [text, token] = *added->second;
  // Sentinels, masks and the tags of languages are meant to be written.
  return id == end_id() || id == vocabulary().begin_id ||
         (token.special && (text.starts_with("<|") || text.find("_of_turn>") != text.npos ||
                            text.find("INST]") != text.npos));
}

int32_t Tokenizer::size() const { return tables_->size; }

const PieceVocabulary& Tokenizer::vocabulary() const { return tables_->vocabulary; }

}  // namespace muster

#include "worker/trainer/text/tokenizer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <unicode/unistr.h>

#include <algorithm>

#include "common/base/error.h"
#include "worker/trainer/text/prefix_index.h"
#include "worker/trainer/text/segmenter.h"
#include "worker/trainer/text/spelling.h"

namespace muster {

struct Tokenizer::Tables {
  explicit Tables(PieceVocabulary loaded)
      : vocabulary(std::move(loaded)),
        segmenter(vocabulary.bpe ? MakeBpeSegmenter(vocabulary, *vocabulary.bpe)
                                 : MakeUnigramSegmenter(vocabulary)) {
    for (const auto& entry : vocabulary.added_tokens) {
      const int32_t id = entry.second.id;
      if (id < 0 || id >= 1 << 24) FailInvalid("the tokenizer has the id {}; save it again", id);
      added.Add(entry.first, id);
      added_by_id[id] = &entry;
    }
  }

  PieceVocabulary vocabulary;
  std::unique_ptr<Segmenter> segmenter;
  PrefixIndex added;
  std::map<int32_t, const std::pair<const std::string, PieceVocabulary::Added>*> added_by_id;
};

Tokenizer::Tokenizer(PieceVocabulary vocabulary)
    : tables_(std::make_unique<Tables>(std::move(vocabulary))) {
  // Models are checked against size(), so an id past it would be read from outside their tables.
  const int32_t id = std::max(unknown_id(), tables_->vocabulary.begin_id.value_or(-1));
  if (id >= size())
    FailInvalid("the tokenizer uses the id {}, but has no such token; save it again", id);
}

Tokenizer::~Tokenizer() = default;

std::vector<int32_t> Tokenizer::Encode(std::string_view text, bool continues) const {
  using After = Segmenter::After;
  std::vector<int32_t> ids;
  After after = continues ? After::kText : After::kNothing;
  for (size_t position = 0; position < text.size();) {
    size_t longest = 0;
    int32_t id = 0;
    tables_->added.ForEachMatch(text.substr(position), [&](size_t length, int32_t match) {
      longest = length;
      id = match;
    });
    if (longest == 0) {
      ++position;
      continue;
    }
    const PieceVocabulary::Added& token = tables_->added_by_id.at(id)->second;
    const std::string_view before = text.substr(0, position);
    tables_->segmenter->Encode(
        token.strips_left ? absl::StripTrailingAsciiWhitespace(before) : before,
        std::exchange(after, After::kAddedToken), ids);
    ids.push_back(id);
    text.remove_prefix(std::exchange(position, 0) + longest);
    if (token.strips_right) text = absl::StripLeadingAsciiWhitespace(text);
  }
  tables_->segmenter->Encode(text, after, ids);
  return ids;
}

std::string Tokenizer::Bytes(std::span<const int32_t> ids) const {
  const auto& [pieces, bpe] = std::tie(vocabulary().pieces, vocabulary().bpe);
  std::string bytes;
  for (const int32_t id : ids) {
    if (const auto added = tables_->added_by_id.find(id); added != tables_->added_by_id.end()) {
      bytes += absl::StrReplaceAll(added->second->first, {{kSpaceMark, " "}});
    } else if (id >= std::ssize(pieces)) {
      continue;  // Models often have more rows than their tokenizer has pieces.
    } else if (bpe && bpe->byte_level) {
      bytes += FromByteAlphabet(pieces[id].text);
    } else if (const auto byte = ByteOfPiece(pieces[id].text); byte && bpe) {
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
  const std::optional<BpeRules>& bpe = vocabulary().bpe;
  const bool prefixed = !bpe || (!bpe->byte_level && bpe->prefix != BpeRules::Prefix::kNever);
  return prefixed && text.starts_with(' ') ? text.substr(1) : text;
}

std::string Tokenizer::Normalize(std::string_view text) const {
  return tables_->segmenter->Normalize(text);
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
  return vocabulary().bpe || vocabulary().added_tokens.contains("\n");
}

int32_t Tokenizer::size() const {
  return std::max(static_cast<int32_t>(vocabulary().pieces.size()),
                  tables_->added_by_id.empty() ? 0 : tables_->added_by_id.rbegin()->first + 1);
}

const PieceVocabulary& Tokenizer::vocabulary() const { return tables_->vocabulary; }

}  // namespace muster

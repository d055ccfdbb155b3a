#include "worker/trainer/text/vocabulary_edits.h"

#include <sentencepiece_model.pb.h>

#include <algorithm>
#include <numeric>

#include "common/base/text.h"
#include "worker/trainer/text/languages.h"
#include "worker/trainer/text/piece_files.h"
#include "worker/trainer/text/spelling.h"
#include "worker/trainer/text/vocabulary_files.h"

namespace muster {
namespace {

// Those of its parts that are pieces: its characters, or if `all`, every run of them.
void KeepParts(std::string_view text, bool all, const IdsByText& ids, std::set<int64_t>& kept) {
  for (size_t start = 0; start < text.size(); NextCharacter(text, start)) {
    size_t end = start;
    do {
      NextCharacter(text, end);
      if (const auto found = ids.find(text.substr(start, end - start)); found != ids.end())
        kept.insert(found->second);
    } while (all && end < text.size());
  }
}

std::string WithCharacters(const std::string& bytes, const std::set<std::string>& characters) {
  sentencepiece::ModelProto model = ParseSentencePiece("a file of the tokenizer", bytes);
  std::set<std::string> missing = characters;
  float lowest = 0;
  for (const auto& piece : model.pieces()) {
    missing.erase(piece.piece());
    lowest = std::min(lowest, piece.score());
  }
  for (const std::string& character : missing) {
    model.add_pieces()->set_piece(character);
    model.mutable_pieces()->rbegin()->set_score(lowest);
  }
  model.clear_self_test_data();
  return model.SerializeAsString();
}

}  // namespace

std::vector<int64_t> IdsToKeep(const Tokenizer& tokenizer, const std::vector<bool>& used,
                               const std::set<int64_t>& named) {
  const PieceVocabulary& vocabulary = tokenizer.vocabulary();
  std::set<int64_t> kept = named;
  for (const auto& [text, token] : vocabulary.added_tokens) kept.insert(token.id);
  const Languages languages(vocabulary);
  for (const auto& [code, id] : languages.ids()) kept.insert(id);
  const IdsByText ids = IndexOf(vocabulary);
  const int64_t pieces = std::ssize(vocabulary.pieces);
  const bool merges =
      vocabulary.kind == PieceVocabulary::Kind::kBpe || vocabulary.class_name == "M2M100Tokenizer";
  for (int64_t id = 0; id < std::ssize(used); ++id) {
    if (used[id]) kept.insert(id);
    if (used[id] && id < pieces) KeepParts(vocabulary.pieces[id].text, merges, ids, kept);
  }
  for (int64_t id = 0; id < pieces; ++id) {
    const std::string& text = vocabulary.pieces[id].text;
    if (text.size() == 1 || ByteOfPiece(text) ||
        (tokenizer.IsByteLevel() && CountCharacters(text) == 1))
      kept.insert(id);
  }
  return {kept.begin(), kept.end()};
}

PieceVocabulary Trimmed(const PieceVocabulary& old, const std::vector<int64_t>& kept) {
  PieceVocabulary now = old;
  const auto move = [&](int32_t& id) { id = static_cast<int32_t>(TrimmedId(kept, id)); };
  now.pieces.clear();
  for (const int64_t id : kept) {
    if (id < std::ssize(old.pieces)) now.pieces.push_back(old.pieces[id]);
  }
  std::erase_if(now.merges, [&](const PieceVocabulary::Merge& merge) {
    return !std::ranges::all_of(std::array{merge.left, merge.right, merge.result},
                                [&](int64_t id) { return std::ranges::binary_search(kept, id); });
  });
  for (PieceVocabulary::Merge& merge : now.merges) {
    for (int32_t* id : {&merge.left, &merge.right, &merge.result}) move(*id);
  }
  for (auto& [text, token] : now.added_tokens) move(token.id);
  move(now.end_id);
  if (now.unknown_id >= 0) move(now.unknown_id);
  if (now.begin_id) move(*now.begin_id);
  for (std::string& model : now.sentencepiece_models) model = WithoutLostPieces(model, old, now);
  return now;
}

int64_t TrimmedId(const std::vector<int64_t>& kept, int64_t id) {
  return std::ranges::lower_bound(kept, id) - kept.begin();
}

EditedVocabulary Extended(const PieceVocabulary& old, const std::set<std::string>& characters,
                          const std::vector<std::string>& tags) {
  EditedVocabulary edited{old, std::vector<int64_t>(old.size())};
  auto& [now, old_ids] = edited;
  std::iota(old_ids.begin(), old_ids.end(), 0);
  const IdsByText ids = IndexOf(old);
  std::vector<std::string> pieces;
  std::ranges::copy_if(characters, std::back_inserter(pieces),
                       [&](const std::string& text) { return !ids.contains(text); });
  for (std::string& model : now.sentencepiece_models) model = WithCharacters(model, characters);
  // Marian's tags are pieces, and everyone else's are added tokens.
  const bool tags_are_pieces = old.class_name == "MarianTokenizer";
  if (tags_are_pieces) pieces.insert(pieces.end(), tags.begin(), tags.end());

  // Transformers numbers added tokens on from the pieces. They keep their ids if they become pieces
  // too. M2M100's tags can't, and so make room.
  if (!pieces.empty() && old.kind != PieceVocabulary::Kind::kSentencePiece) {
    now.pieces.resize(old.size());
    for (const auto& [text, token] : old.added_tokens) now.pieces[token.id].text = text;
  }
  const auto first = std::ssize(now.pieces);
  for (auto& [text, token] : now.added_tokens) {
    if (token.id >= first) token.id += static_cast<int32_t>(pieces.size());
  }
  old_ids.insert(old_ids.begin() + first, pieces.size(), -1);
  double lowest = 0;
  for (const PieceVocabulary::Piece& piece : old.pieces) lowest = std::min(lowest, piece.score);
  for (const std::string& text : pieces) now.pieces.push_back({text, lowest});
  for (const std::string& tag : tags_are_pieces ? std::vector<std::string>() : tags) {
    now.added_tokens[tag] = {static_cast<int32_t>(old_ids.size())};
    old_ids.push_back(-1);
  }
  return edited;
}

}  // namespace muster

#include <sentencepiece_model.pb.h>
#include <sentencepiece_processor.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/character_map.h"
#include "worker/trainer/text/piece_files.h"
#include "worker/trainer/text/word_model.h"

namespace muster {
namespace {

// As Transformers' M2M100Tokenizer and MarianTokenizer.
class SentencePieceModel final : public WordModel {
 public:
  SentencePieceModel(const PieceVocabulary& vocabulary, const std::string& bytes)
      : ids_(IndexOf(vocabulary)),
        unknown_id_(vocabulary.unknown_id),
        reads_tags_(vocabulary.tags.open == ">>") {
    const sentencepiece::ModelProto model = ParseSentencePiece("a file of the tokenizer", bytes);
    RequireSoundCharacterMap(model.normalizer_spec().precompiled_charsmap());
    RequireSoundCharacterMap(model.denormalizer_spec().precompiled_charsmap());
    if (const auto status = processor_.Load(model); !status.ok())
      FailInvalid("the tokenizer's SentencePiece model is damaged ({}); download it again",
                  Quoted(status.message()));
  }

  void Encode(std::string_view word, std::vector<int32_t>& ids) const override {
    const auto add = [&](std::string_view piece) {
      const auto found = ids_.find(piece);
      ids.push_back(found == ids_.end() ? unknown_id_ : found->second);
    };
    if (const size_t close = reads_tags_ && word.starts_with(">>") ? word.find("<<") : word.npos;
        close != word.npos) {
      add(word.substr(0, close + 2));
      word.remove_prefix(close + 2);
    }
    for (const std::string& piece : processor_.EncodeAsPieces(word)) add(piece);
  }

  std::string Normalize(std::string word) const override { return processor_.Normalize(word); }

 private:
  IdsByText ids_;
  int32_t unknown_id_;
  bool reads_tags_;
  sentencepiece::SentencePieceProcessor processor_;
};

}  // namespace

std::unique_ptr<WordModel> MakeSentencePieceModel(const PieceVocabulary& vocabulary,
                                                  const std::string& model) {
  return std::make_unique<SentencePieceModel>(vocabulary, model);
}

}  // namespace muster

#include <sentencepiece_model.pb.h>
#include <sentencepiece_processor.h>
#include <unicode/uchar.h>

#include <algorithm>
#include <limits>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/character_map.h"
#include "worker/trainer/text/prefix_index.h"
#include "worker/trainer/text/segmenter.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

// As Transformers' T5Tokenizer.
class UnigramSegmenter final : public Segmenter {
 public:
  explicit UnigramSegmenter(const PieceVocabulary& vocabulary) : vocabulary_(vocabulary) {
    if (vocabulary.unknown_id < 0)
      FailInvalid("the tokenizer has no token for unknown text; save it again");
    for (int32_t id = 0; id < std::ssize(vocabulary.pieces); ++id) {
      pieces_.Add(vocabulary.pieces[id].text, id);
      unknown_score_ = std::min(unknown_score_, vocabulary.pieces[id].score - 10);
    }
    // SentencePiece exposes its normaliser only as part of a model, so it gets a model of two
    // pieces.
    sentencepiece::ModelProto model;
    model.add_pieces()->set_piece("a");
    auto* unknown = model.add_pieces();
    unknown->set_piece("<unk>");
    unknown->set_type(sentencepiece::ModelProto::SentencePiece::UNKNOWN);
    auto* rules = model.mutable_normalizer_spec();
    rules->set_precompiled_charsmap(vocabulary.character_map);
    rules->set_add_dummy_prefix(false);
    rules->set_remove_extra_whitespaces(false);
    rules->set_escape_whitespaces(false);
    if (!IsSoundCharacterMap(vocabulary.character_map) || !normalizer_.Load(model).ok())
      FailInvalid("the tokenizer's normalisation rules are damaged; download it again");
  }

  void Encode(std::string_view raw, After /*after*/, std::vector<int32_t>& ids) const override {
    constexpr UChar32 kSpaceMarkCode = 0x2581;
    const std::string text = Normalize(raw) + " ";
    std::string word;
    for (size_t start = 0, next = 0; start < text.size(); start = next) {
      const UChar32 code = NextCharacter(text, next);
      const bool space = u_isUWhiteSpace(code) != 0;
      if (space || code == kSpaceMarkCode) {
        EncodeWord(word, ids);
        word = space ? "" : kSpaceMark;
        continue;
      }
      if (word.empty()) word = kSpaceMark;
      word.append(text, start, next - start);
    }
  }

  std::string Normalize(std::string_view text) const override {
    return normalizer_.Normalize(text);
  }

 private:
  // The likeliest split into pieces. SentencePiece's own search adds scores in fp32 along a whole
  // sentence, and so breaks ties ("AA A" or "A AA") differently from Transformers, which adds in
  // fp64 within a word. The export is used with Transformers, so this follows it.
  void EncodeWord(std::string_view word, std::vector<int32_t>& ids) const {
    struct Step {
      double score = -std::numeric_limits<double>::infinity();
      size_t start = 0;
      int32_t id = 0;
    };
    std::vector<Step> best(word.size() + 1);
    best[0].score = 0;
    for (size_t start = 0, next = 0; start < word.size(); start = next) {
      NextCharacter(word, next);
      const auto offer = [&](size_t end, int32_t id, double score) {
        if (best[start].score + score > best[end].score)
          best[end] = {best[start].score + score, start, id};
      };
      bool known = false;
      pieces_.ForEachMatch(word.substr(start), [&](size_t length, int32_t id) {
        known |= start + length == next;
        offer(start + length, id, vocabulary_.pieces[id].score);
      });
      if (!known) offer(next, vocabulary_.unknown_id, unknown_score_);
    }
    const auto first = std::ssize(ids);
    for (size_t end = word.size(); end > 0; end = best[end].start) {
      const int32_t id = best[end].id;
      // A run of unknown characters is one token.
      if (id != vocabulary_.unknown_id || std::ssize(ids) == first || ids.back() != id)
        ids.push_back(id);
    }
    std::reverse(ids.begin() + first, ids.end());
  }

  const PieceVocabulary& vocabulary_;
  double unknown_score_ = 0;
  PrefixIndex pieces_;
  sentencepiece::SentencePieceProcessor normalizer_;
};

}  // namespace

std::unique_ptr<Segmenter> MakeUnigramSegmenter(const PieceVocabulary& vocabulary) {
  return std::make_unique<UnigramSegmenter>(vocabulary);
}

}  // namespace muster

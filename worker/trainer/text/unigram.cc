#include <algorithm>
#include <limits>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/prefix_index.h"
#include "worker/trainer/text/word_model.h"

namespace muster {
namespace {

// As the tokenizers library's Unigram.
class UnigramModel final : public WordModel {
 public:
  explicit UnigramModel(const PieceVocabulary& vocabulary) : vocabulary_(vocabulary) {
    if (vocabulary.unknown_id < 0)
      FailInvalid("the tokenizer has no token for unknown text; save it again");
    for (int32_t id = 0; id < std::ssize(vocabulary.pieces); ++id) {
      pieces_.Add(vocabulary.pieces[id].text, id);
      unknown_score_ = std::min(unknown_score_, vocabulary.pieces[id].score - 10);
    }
    if (vocabulary.byte_fallback) ids_ = IndexOf(vocabulary);
  }

  // The likeliest split into pieces. SentencePiece's own search adds scores in fp32 along a whole
  // sentence, and so breaks ties ("AA A" or "A AA") differently from Transformers, which adds in
  // fp64 within a word. The export is used with Transformers, so this follows it.
  void Encode(std::string_view word, std::vector<int32_t>& ids) const override {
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
      if (std::vector<int32_t> bytes;
          id == vocabulary_.unknown_id && vocabulary_.byte_fallback &&
          AddBytePieces(word.substr(best[end].start, end - best[end].start), ids_, bytes)) {
        ids.insert(ids.end(), bytes.rbegin(), bytes.rend());
        continue;
      }
      // A run of unknown characters is one token.
      if (id != vocabulary_.unknown_id || std::ssize(ids) == first || ids.back() != id)
        ids.push_back(id);
    }
    std::reverse(ids.begin() + first, ids.end());
  }

 private:
  const PieceVocabulary& vocabulary_;
  double unknown_score_ = 0;
  PrefixIndex pieces_;
  IdsByText ids_;  // Only with byte fallback.
};

}  // namespace

std::unique_ptr<WordModel> MakeUnigramModel(const PieceVocabulary& vocabulary) {
  return std::make_unique<UnigramModel>(vocabulary);
}

}  // namespace muster

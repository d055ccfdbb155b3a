#include <absl/container/flat_hash_map.h>

#include <queue>

#include "common/base/text.h"
#include "worker/trainer/text/spelling.h"
#include "worker/trainer/text/word_model.h"

namespace muster {
namespace {

// As the tokenizers library's BPE.
class BpeModel final : public WordModel {
 public:
  using Merge = PieceVocabulary::Merge;

  explicit BpeModel(const PieceVocabulary& vocabulary)
      : vocabulary_(vocabulary), ids_(IndexOf(vocabulary)) {
    for (const Merge& merge : vocabulary.merges) merges_[{merge.left, merge.right}] = &merge;
  }

  // A whole document may be one word, so the candidates are kept in a heap.
  void Encode(std::string_view word, std::vector<int32_t>& out) const override {
    if (vocabulary_.whole_words && ids_.contains(word)) return out.push_back(ids_.at(word));
    constexpr int32_t kMerged = -1;
    std::vector<int32_t> ids = Characters(word);
    const auto size = static_cast<int32_t>(ids.size());
    const auto after = [&](int32_t place) {
      for (++place; place < size && ids[place] == kMerged;) ++place;
      return place;
    };
    const auto merge_at = [&](int32_t place) -> const Merge* {
      if (place < 0 || after(place) == size) return nullptr;
      const auto found = merges_.find({ids[place], ids[after(place)]});
      return found == merges_.end() ? nullptr : found->second;
    };
    using Candidate = std::pair<int32_t, int32_t>;  // A rank and a place.
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto offer = [&](int32_t place) {
      if (const Merge* merge = merge_at(place)) candidates.emplace(merge->rank, place);
    };
    for (int32_t place = 0; place < size; ++place) offer(place);
    while (!candidates.empty()) {
      auto [rank, place] = candidates.top();
      candidates.pop();
      const Merge* merge = merge_at(place);
      if (merge == nullptr || merge->rank != rank) continue;
      ids[after(place)] = kMerged;
      ids[place] = merge->result;
      offer(place);
      for (--place; place >= 0 && ids[place] == kMerged;) --place;
      offer(place);
    }
    std::ranges::remove_copy(ids, std::back_inserter(out), kMerged);
  }

 private:
  std::vector<int32_t> Characters(std::string_view word) const {
    const int32_t unknown = vocabulary_.unknown_id;
    std::vector<int32_t> ids;
    for (size_t start = 0, next = 0; start < word.size(); start = next) {
      NextCharacter(word, next);
      const std::string_view character = word.substr(start, next - start);
      if (const auto found = ids_.find(character); found != ids_.end()) {
        ids.push_back(found->second);
      } else if (!(vocabulary_.byte_fallback && AddBytePieces(character, ids_, ids)) &&
                 unknown >= 0 &&
                 (!vocabulary_.fuses_unknown || ids.empty() || ids.back() != unknown)) {
        ids.push_back(unknown);
      }
    }
    return ids;
  }

  const PieceVocabulary& vocabulary_;
  IdsByText ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, const Merge*> merges_;
};

}  // namespace

std::unique_ptr<WordModel> MakeBpeModel(const PieceVocabulary& vocabulary) {
  return std::make_unique<BpeModel>(vocabulary);
}

bool AddBytePieces(std::string_view text, const IdsByText& pieces, std::vector<int32_t>& ids) {
  const size_t before = ids.size();
  for (const char byte : text) {
    const auto found = pieces.find(BytePiece(byte));
    if (found == pieces.end()) {
      ids.resize(before);
      return false;
    }
    ids.push_back(found->second);
  }
  return true;
}

}  // namespace muster

#include "worker/trainer/data/cache/framing.h"

#include <algorithm>

#include "common/base/error.h"
#include "worker/trainer/data/schemas/finisher.h"

namespace muster {

bool Frame::Wrap(std::vector<int32_t>& text, size_t most) const {
  const size_t room = most - std::min(most, size());
  const bool cuts = text.size() > room;
  if (cuts) text.resize(room);
  text.insert(text.begin(), before.begin(), before.end());
  text.insert(text.end(), after.begin(), after.end());
  return cuts;
}

Framing::Framing(const PieceVocabulary& vocabulary, const ReadingSettings& data)
    : vocabulary_(vocabulary),
      languages_(vocabulary),
      usual_source_(vocabulary.trained_with.value("source_language", "")),
      usual_target_(vocabulary.trained_with.value("target_language", "")),
      // A job with a prefix of its own may have the tag there. T5 can learn any tag, but Marian's
      // tokenizer would make a new one unknown.
      tags_source_(
          vocabulary.trained_with.value("prefix", "") != kTranslationPrefix &&
          (data.tags_target || !usual_target_.empty() ||
           (data.rules > 1 && !languages_.ids().empty() &&
            data.prefix.find(languages_.style().open) == std::string::npos)) &&
          (languages_.IsClosed() || vocabulary.kind != PieceVocabulary::Kind::kSentencePiece)),
      spells_tags_(languages_.IsClosed() || vocabulary.byte_fallback ||
                   vocabulary.kind == PieceVocabulary::Kind::kBytes ||
                   std::ranges::count(vocabulary.pieces, "<", &PieceVocabulary::Piece::text) > 0),
      has_begin_(vocabulary.begin_id && data.rules > 1),
      one_target_(data.target_language.find('{') == std::string::npos) {}

void Framing::NameLanguages(Dialogue& dialogue) const {
  const TagStyle& style = languages_.style();
  if (dialogue.source_language.empty()) dialogue.source_language = usual_source_;
  if (dialogue.target_language.empty()) {
    const bool needs_one = style.IsOnEachSide() || style.open == ">>";
    dialogue.target_language =
        needs_one && languages_.Knows(dialogue.language) ? dialogue.language : usual_target_;
  }
  if (style.place == TagStyle::Place::kInSource) TagSource(dialogue);
  if (!style.IsOnEachSide()) return;
  for (const auto& [language, key] :
       {std::pair(&dialogue.source_language, "data.source_language"),
        std::pair(&dialogue.target_language, "data.target_language")}) {
    if (language->empty()) FailInvalid("this model must be told its languages; set {}", key);
    *language = languages_.Find(*language, key);
  }
  if (dialogue.asks_in_words) dialogue.prefix = dialogue.prefix_template = "";
}

void Framing::TagSource(Dialogue& dialogue) const {
  const std::string& open = languages_.style().open;
  if (!tags_source_ || dialogue.turns[0].text.starts_with(open) ||
      dialogue.prefix.starts_with(open)) {
    dialogue.target_language.clear();
  } else if (!spells_tags_ && !dialogue.target_language.empty() &&
             !languages_.Knows(dialogue.target_language)) {
    if (dialogue.prefix.empty() && usual_target_.empty()) {
      AskForLanguage(std::string(dialogue.target_language), dialogue);
      if (one_target_) dialogue.prefix_template = dialogue.prefix;
    }
    if (dialogue.asks_in_words) dialogue.target_language.clear();
  } else if (!dialogue.target_language.empty()) {
    dialogue.target_language = languages_.Find(dialogue.target_language, "data.target_language");
    dialogue.prefix = languages_.TagOf(dialogue.target_language) + " " +
                      (dialogue.asks_in_words ? "" : dialogue.prefix);
    if (dialogue.asks_in_words) dialogue.prefix_template.clear();
  } else if (open == ">>") {
    FailInvalid("this model writes several languages; set data.target_language");
  }
}

Frame Framing::FrameOf(const std::string& language) const {
  Frame frame{.after = {vocabulary_.end_id}};
  if (const TagStyle& style = languages_.style(); style.IsOnEachSide()) {
    (style.place == TagStyle::Place::kBeforeEach ? frame.before : frame.after)
        .push_back(languages_.ids().at(language));
  } else if (has_begin_) {
    frame.before = {vocabulary_.begin_id.value_or(0)};
  }
  return frame;
}

}  // namespace muster

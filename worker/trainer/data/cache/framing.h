// How a model with an encoder is told where a text starts and ends, and which languages are meant.
#pragma once

#include <string>
#include <vector>

#include "worker/trainer/data/schemas/dialogue.h"
#include "worker/trainer/text/languages.h"

namespace muster {

struct Frame {
  std::vector<int32_t> before, after;

  // Cuts the text so that the whole has at most `most` tokens. Returns whether it had to.
  bool Wrap(std::vector<int32_t>& text, size_t most) const;
  size_t size() const { return before.size() + after.size(); }
};

// The vocabulary must outlive it. Safe to share between threads.
class Framing {
 public:
  Framing(const PieceVocabulary& vocabulary, const ReadingSettings& data);

  // Gives the dialogue the model's own codes for its languages, and any tag as a prefix. Throws
  // kInvalid if the model needs a language that isn't named, or doesn't know one that is.
  void NameLanguages(Dialogue& dialogue) const;
  // For a text in a language that NameLanguages gave.
  Frame FrameOf(const std::string& language) const;

 private:
  void TagSource(Dialogue& dialogue) const;

  const PieceVocabulary& vocabulary_;
  Languages languages_;
  std::string usual_source_, usual_target_;  // Those that an export was trained with.
  bool tags_source_;
  bool spells_tags_;  // The original T5 has no piece for "<".
  bool has_begin_;
  bool one_target_;
};

}  // namespace muster

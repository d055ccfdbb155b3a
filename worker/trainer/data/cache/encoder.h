#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/trainer/data/cache/example.h"
#include "worker/trainer/data/cache/framing.h"
#include "worker/trainer/text/prompting.h"

namespace muster {

// Turns dialogues that aren't documents into examples that fit the job's limits. Safe to share
// between threads.
class ExampleEncoder {
 public:
  ExampleEncoder(const ReadingSettings& data, const TokenizerOptions& options);

  // Leaves the dialogue with its languages as the model is told them. Throws kInvalid if the model
  // can't be given it.
  std::vector<EncodedExample> Encode(Dialogue& dialogue) const;
  // Whether prompts are made by a chat template that mentions this field of a turn.
  bool TemplateReads(const std::string& field) const;

 private:
  // A dialogue up to a reply.
  struct History {
    const Dialogue& dialogue;
    const Passage& prefix;
    std::span<const Passage> turns;
  };
  struct Input {
    std::vector<size_t> turns;  // Those that are kept.
    std::string text;
    std::vector<int32_t> tokens;  // Before any cut.
    Conversation conversation;    // If the model is prompted.
    bool verbatim = false;
  };
  // An example's tokens, on their way to the job's limits.
  struct Sides {
    std::vector<int32_t> source, rest_of_prompt, target;
    int32_t end_of_reply = 0;
  };

  Input Spell(const History& history, std::vector<size_t> kept) const;
  Input FitInput(const History& history) const;
  Passage MeasureReply(const Dialogue& dialogue, const Input& input, const std::string& text) const;
  Question QuestionOf(const Dialogue& dialogue, const Input& input, uint32_t& flags) const;
  Sides SidesOf(const History& history, const Input& input, const Passage& target) const;
  void DropOwnFrame(Sides& sides) const;
  // Cuts the tokens to the job's limits and ends them. Returns the flags that this earns.
  uint32_t Finish(const Dialogue& dialogue, Sides& sides) const;
  uint32_t FlagsOf(const History& history, const Input& input, const std::string& target) const;
  EncodedExample EncodeReply(const History& history) const;

  const Tokenizer* tokenizer_;
  std::optional<Framing> framing_;      // If there is a tokenizer.
  std::optional<Prompting> prompting_;  // If the model is prompted.
  size_t max_source_;
  size_t max_target_;
  bool keeps_line_breaks_;
  bool sign_;
  bool first_rules_;
};

}  // namespace muster

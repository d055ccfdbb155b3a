#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/trainer/data/cache/example.h"
#include "worker/trainer/text/prompting.h"

namespace muster {

// Turns dialogues that aren't documents into examples that fit the job's limits. Safe to share
// between threads.
class ExampleEncoder {
 public:
  ExampleEncoder(const ReadingSettings& data, const TokenizerOptions& options);

  std::vector<EncodedExample> Encode(const Dialogue& dialogue) const;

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
  };

  Input Spell(const History& history, std::vector<size_t> kept) const;
  Input FitInput(const History& history) const;
  Passage MeasureReply(const Dialogue& dialogue, const Input& input, const std::string& text) const;
  // Cuts the tokens to the job's limits and ends them. Returns the flags that this earns.
  uint16_t Finish(std::vector<int32_t>& source, std::vector<int32_t>& target) const;
  EncodedExample EncodeReply(const History& history) const;

  const Tokenizer* tokenizer_;
  std::optional<Prompting> prompting_;  // If the model is prompted.
  size_t max_source_;                   // Both leave room for any end token.
  size_t max_target_;
  bool sign_;
};

}  // namespace muster

// How a decoder-only model is asked for a reply. docs/adaptation.md shows each format.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/job/choices.h"
#include "worker/trainer/text/utterance.h"

namespace muster {

class Tokenizer;

// The tokenizer must outlive it. `is_choice` says that the reply is one of several to be compared.
class Prompting {
 public:
  Prompting(const Tokenizer& tokenizer, ChatFormat chat_format);

  // All that comes before the reply; never empty. `transcript` is the turns as labelled lines.
  std::vector<int32_t> Prompt(std::span<const Utterance> turns, std::string_view transcript,
                              bool is_choice = false) const;
  // The reply as it continues that prompt.
  std::string Reply(std::string_view transcript, const std::string& text, bool is_choice) const;
  // Takes from the front, since the end is what asks for the reply.
  void Cut(std::vector<int32_t>& prompt, size_t most) const;
  // Undoes Reply on what the model wrote.
  std::string Unwrap(std::string written) const;

  int32_t end_token() const { return end_token_; }
  // True if the model has a chat template that this can't follow.
  bool ignores_template() const { return ignores_template_; }

 private:
  enum class Format : uint8_t { kNone, kPlain, kChatMl, kLlama3 };

  bool IsChat() const { return format_ == Format::kChatMl || format_ == Format::kLlama3; }
  std::string Header(Utterance::Role role) const;

  const Tokenizer& tokenizer_;
  Format format_ = Format::kPlain;
  std::string default_system_;
  std::optional<int32_t> begin_token_;
  int32_t end_token_;
  bool ignores_template_ = false;
};

}  // namespace muster

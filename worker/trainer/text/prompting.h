// How a decoder-only model is asked for a reply. docs/chat.md shows each format.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "common/job/settings.h"
#include "worker/trainer/text/chat_template.h"

namespace muster {

// The tokenizer must outlive it. `is_choice` says that the reply is one of several to be compared.
class Prompting {
 public:
  Prompting(const Tokenizer& tokenizer, const ReadingSettings& data);

  // All that comes before the reply; never empty. `transcript` is the turns as labelled lines.
  std::vector<int32_t> Prompt(const Conversation& conversation, std::string_view transcript,
                              bool is_choice) const;
  // A plain reply as it continues that prompt.
  std::string Reply(std::string_view transcript, const std::string& text, bool is_choice) const;
  // Takes from the front, since the end is what asks for the reply.
  void Cut(std::vector<int32_t>& prompt, size_t most) const;
  // Undoes Reply on what the model wrote.
  std::string Unwrap(std::string written) const;
  // A reference, as it is to be compared with that.
  std::string Comparable(std::string reference) const;

  int32_t end_token() const { return end_token_; }
  // Null unless prompts are made by running it.
  const ChatTemplate* chat_template() const { return template_ ? &*template_ : nullptr; }
  // True if the model has a chat template that the first rules can't follow.
  bool ignores_template() const { return ignores_template_; }
  // kAuto if prompts are in the model's own format.
  ChatFormat format() const;
  // Jinja that gives the same tokens, unless format() is kAuto. `labels_lone_turn` says whether a
  // single question gets "User: ", as it does in a row that is a conversation.
  std::string AsTemplate(bool labels_lone_turn) const;

 private:
  // The first rules took any template that mentions their end tokens for one of the last two.
  enum class Format : uint8_t { kNone, kPlain, kTemplate, kChatMl, kLlama3 };

  bool IsChat() const { return format_ >= Format::kTemplate; }
  void GuessFormat();
  std::string GuessedPrompt(const Conversation& conversation) const;

  const Tokenizer& tokenizer_;
  Format format_ = Format::kPlain;
  std::optional<ChatTemplate> template_;
  // Why there is none. A job on documents needs no template, so only a prompt throws this.
  std::exception_ptr template_error_;
  std::string default_system_;
  std::optional<int32_t> begin_token_;
  int32_t end_token_;
  bool ignores_template_ = false;
};

}  // namespace muster

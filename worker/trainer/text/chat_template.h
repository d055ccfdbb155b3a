#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/job/settings.h"
#include "worker/trainer/text/jinja/template.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/text/utterance.h"

namespace muster {

// A model's own Jinja template, as apply_chat_template runs it. The tokenizer must outlive it.
// Errors are kInvalid. Safe to share between threads.
class ChatTemplate {
 public:
  struct Reply {
    size_t shared = 0;            // How many of the prompt's tokens it follows.
    std::vector<int32_t> tokens;  // Without the one that ends it.
    int32_t end = 0;
  };

  ChatTemplate(const Tokenizer& tokenizer, const ReadingSettings& data);

  std::vector<int32_t> Prompt(const Conversation& conversation) const;
  // `prompt` is what Prompt gave. Some templates end a prompt in a way that they don't write once
  // there is a reply, so the reply may follow only a part of it.
  Reply ReplyTo(const Conversation& conversation, const std::vector<int32_t>& prompt,
                const Utterance& reply) const;
  // The content of a reply as the model writes it: without reasoning, or what the template adds.
  std::string Content(std::string written) const;

  // Its source with the job's variables and day written in, so that it needs neither from its
  // caller. Empty if it would be the same.
  std::string Standalone() const;

  int32_t end_token() const { return end_token_; }
  // What the template writes between a prompt and a plain reply.
  const std::string& reply_opening() const { return reply_opening_; }
  bool TakesTools() const;

 private:
  enum class ContentForm : uint8_t { kText, kEither, kParts };

  Json MessageOf(const Utterance& turn, const std::string& prefix,
                 const Conversation& conversation) const;
  std::string Render(const Conversation& conversation, const Utterance* reply,
                     bool asks_for_reply) const;
  // Finds how it takes content and ends a turn, from what it makes of a short conversation.
  void Probe();

  const Tokenizer& tokenizer_;
  jinja::Template plain_;
  std::optional<jinja::Template> with_tools_;
  Json variables_;
  Json jobs_variables_ = Json::object();
  std::chrono::year_month_day today_;
  bool names_languages_;  // A user's turn must, as in TranslateGemma.
  bool reasons_;
  ContentForm content_form_ = ContentForm::kEither;
  int32_t end_token_;
  std::string reply_opening_;
};

}  // namespace muster

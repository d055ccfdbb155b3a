#include "worker/trainer/text/prompting.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <format>

#include "common/base/text.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {
namespace {

// The literal system turn that a ChatML template gives a conversation with none.
std::string DefaultSystemText(const std::string& chat_template) {
  const std::string source = absl::StrReplaceAll(chat_template, {{"\\n", "\n"}, {"\\'", "'"}});
  constexpr std::string_view kOpening = "<|im_start|>system\n";
  for (size_t at = source.find(kOpening); at != source.npos; at = source.find(kOpening, at)) {
    at += kOpening.size();
    const std::string text = source.substr(at, source.find("<|im_end|>", at) - at);
    if (text.find_first_of("{}+") == text.npos) return text;
  }
  return "";
}

}  // namespace

Prompting::Prompting(const Tokenizer& tokenizer, ChatFormat chat_format)
    : tokenizer_(tokenizer),
      begin_token_(tokenizer.vocabulary().begin_id),
      end_token_(tokenizer.end_id()) {
  const PieceVocabulary& vocabulary = tokenizer.vocabulary();
  if (chat_format == ChatFormat::kNone) format_ = Format::kNone;
  if (chat_format != ChatFormat::kAuto || vocabulary.chat_template.empty()) return;
  const auto mentions = [&](const char* text) {
    return vocabulary.chat_template.find(text) != std::string::npos;
  };
  for (const auto& [format, end] :
       {std::pair(Format::kChatMl, "<|im_end|>"), std::pair(Format::kLlama3, "<|eot_id|>")}) {
    if (!mentions(end) || !vocabulary.added_tokens.contains(end)) continue;
    format_ = format;
    end_token_ = vocabulary.added_tokens.at(end).id;
    default_system_ = DefaultSystemText(vocabulary.chat_template);
    if (!mentions("bos_token")) begin_token_.reset();
  }
  ignores_template_ = !IsChat();
}

std::string Prompting::Header(Utterance::Role role) const {
  constexpr std::array kNames = {"user", "system", "user", "assistant", "tool"};
  const char* name = kNames.at(static_cast<size_t>(role));
  return format_ == Format::kChatMl
             ? std::format("<|im_start|>{}\n", name)
             : std::format("<|start_header_id|>{}<|end_header_id|>\n\n", name);
}

std::vector<int32_t> Prompting::Prompt(std::span<const Utterance> turns,
                                       std::string_view transcript, bool is_choice) const {
  std::string text;
  if (IsChat()) {
    const auto add = [&](Utterance::Role role, const std::string& content) {
      text += Header(role);
      text += format_ == Format::kChatMl ? content + "<|im_end|>\n"
                                         : std::string(Trim(content)) + "<|eot_id|>";
    };
    if (!default_system_.empty() && turns[0].role != Utterance::Role::kSystem)
      add(Utterance::Role::kSystem, default_system_);
    for (const Utterance& turn : turns) add(turn.role, turn.text);
    text += Header(Utterance::Role::kAssistant);
  } else if (format_ == Format::kNone || is_choice) {
    // A final space belongs to the reply's first token.
    text = transcript.substr(0, transcript.find_last_not_of(' ') + 1);
  } else {
    text = std::format("{}\nAssistant:", transcript);
  }
  std::vector<int32_t> tokens = tokenizer_.Encode(text, /*continues=*/IsChat() && begin_token_);
  if (begin_token_ || tokens.empty())
    tokens.insert(tokens.begin(), begin_token_.value_or(tokenizer_.end_id()));
  return tokens;
}

std::string Prompting::Reply(std::string_view transcript, const std::string& text,
                             bool is_choice) const {
  if (IsChat()) return format_ == Format::kLlama3 ? std::string(Trim(text)) : text;
  const bool starts_a_line =
      (format_ == Format::kNone || is_choice) && (transcript.empty() || transcript.ends_with('\n'));
  return starts_a_line || text.empty() || absl::ascii_isspace(text[0]) ? text : " " + text;
}

void Prompting::Cut(std::vector<int32_t>& prompt, size_t most) const {
  if (prompt.size() <= most) return;
  const auto first = prompt.begin() + (begin_token_ ? 1 : 0);
  prompt.erase(first, first + static_cast<int64_t>(prompt.size() - most));
}

std::string Prompting::Unwrap(std::string written) const {
  if (!IsChat() && written.starts_with(' ')) written.erase(0, 1);
  return written;
}

}  // namespace muster

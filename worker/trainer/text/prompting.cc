#include "worker/trainer/text/prompting.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <format>

#include "common/base/error.h"
#include "common/base/text.h"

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

// It spells out what ExampleEncoder and Prompting do with no template. START, ASKING, LABELS and
// SPACED are filled in.
constexpr std::string_view kPlainTemplate = R"({%- set ns = namespace(text='') -%}
{%- set answered = messages[-1].role == 'assistant' and not add_generation_prompt -%}
{%- for message in (messages[:-1] if answered else messages) -%}
  {%- set label = (message.role | capitalize) ~ ': ' if LABELS else '' -%}
  {%- set ns.text = ns.text ~ ('\n' if ns.text[-1:] | trim else '') ~ label ~ message.content -%}
{%- endfor -%}
{{- START ~ ASKING -}}
{%- if answered -%}
  {{- (' ' if SPACED else '') ~ messages[-1].content ~ eos_token -}}
{%- endif -%}
)";

}  // namespace

Prompting::Prompting(const Tokenizer& tokenizer, const ReadingSettings& data)
    : tokenizer_(tokenizer),
      begin_token_(tokenizer.vocabulary().begin_id),
      end_token_(tokenizer.end_id()) {
  const PieceVocabulary& vocabulary = tokenizer.vocabulary();
  const std::string wanted = data.chat_format == ChatFormat::kAuto
                                 ? vocabulary.trained_with.value("chat_format", "auto")
                                 : NameIn(kChatFormatNames, data.chat_format);
  if (wanted == "none") format_ = Format::kNone;
  if (wanted != "auto" || vocabulary.chat_template.empty()) return;
  if (data.rules == 1) {
    GuessFormat();
    return;
  }
  format_ = Format::kTemplate;
  try {
    end_token_ = template_.emplace(tokenizer, data).end_token();
  } catch (const Error&) {
    template_error_ = std::current_exception();
  }
}

void Prompting::GuessFormat() {
  const PieceVocabulary& vocabulary = tokenizer_.vocabulary();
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

std::string Prompting::GuessedPrompt(const Conversation& conversation) const {
  const auto header = [&](Utterance::Role role) {
    constexpr std::array kNames = {"user", "system", "user", "assistant", "tool"};
    const char* name = kNames.at(static_cast<size_t>(role));
    return format_ == Format::kChatMl
               ? std::format("<|im_start|>{}\n", name)
               : std::format("<|start_header_id|>{}<|end_header_id|>\n\n", name);
  };
  std::string text;
  const auto add = [&](Utterance::Role role, const std::string& content) {
    text += header(role);
    text += format_ == Format::kChatMl ? content + "<|im_end|>\n"
                                       : std::string(Trim(content)) + "<|eot_id|>";
  };
  const std::vector<Utterance>& turns = conversation.turns;
  if (!default_system_.empty() && turns[0].role != Utterance::Role::kSystem)
    add(Utterance::Role::kSystem, default_system_);
  for (const Utterance& turn : turns)
    add(turn.role, (&turn == turns.data() ? conversation.prefix : "") + turn.text);
  return text + header(Utterance::Role::kAssistant);
}

std::vector<int32_t> Prompting::Prompt(const Conversation& conversation,
                                       std::string_view transcript, bool is_choice) const {
  if (template_error_) std::rethrow_exception(template_error_);
  if (template_) {
    std::vector<int32_t> tokens = template_->Prompt(conversation);
    if (tokens.empty()) tokens.push_back(begin_token_.value_or(tokenizer_.end_id()));
    return tokens;
  }
  std::string text;
  if (IsChat()) {
    text = GuessedPrompt(conversation);
  } else if (format_ == Format::kNone || is_choice) {
    // A final space belongs to the reply's first token.
    text = transcript.substr(0, transcript.find_last_not_of(' ') + 1);
  } else {
    text = std::format("{}\nAssistant:", transcript);
  }
  std::vector<int32_t> tokens = tokenizer_.Encode(
      text, IsChat() && begin_token_ ? TextRole::kContinuation : TextRole::kInput);
  if (begin_token_ || tokens.empty())
    tokens.insert(tokens.begin(), begin_token_.value_or(tokenizer_.end_id()));
  return tokens;
}

std::string Prompting::Reply(std::string_view transcript, const std::string& text,
                             bool is_choice) const {
  if (template_) return template_->reply_opening() + text;
  if (IsChat()) return format_ == Format::kLlama3 ? std::string(Trim(text)) : text;
  const bool starts_a_line =
      (format_ == Format::kNone || is_choice) && (transcript.empty() || transcript.ends_with('\n'));
  return starts_a_line || text.empty() || absl::ascii_isspace(text[0]) ? text : " " + text;
}

void Prompting::Cut(std::vector<int32_t>& prompt, size_t most) const {
  if (prompt.size() <= most) return;
  const auto first = prompt.begin() + (prompt[0] == begin_token_ ? 1 : 0);
  prompt.erase(first, first + static_cast<int64_t>(prompt.size() - most));
}

std::string Prompting::Unwrap(std::string written) const {
  if (template_) return template_->Content(std::move(written));
  if (!IsChat() && written.starts_with(' ')) written.erase(0, 1);
  return written;
}

std::string Prompting::Comparable(std::string reference) const {
  return template_ ? template_->Content(std::move(reference)) : std::move(reference);
}

ChatFormat Prompting::format() const {
  return IsChat()                   ? ChatFormat::kAuto
         : format_ == Format::kNone ? ChatFormat::kNone
                                    : ChatFormat::kPlain;
}

std::string Prompting::AsTemplate(bool labels_lone_turn) const {
  std::string start(tokenizer_.TextOfAdded(begin_token_.value_or(-1)));
  // Some tokenizers put a space before a text, but not before one that follows a token.
  if (std::vector<int32_t> after = tokenizer_.Encode(start + "a");
      !start.empty() && !std::ranges::equal(std::span(after).subspan(1), tokenizer_.Encode("a")))
    start += ' ';
  const bool labelled = format_ == Format::kPlain;
  const std::string spaced = "messages[-1].content[:1] | trim";
  return absl::StrReplaceAll(
      kPlainTemplate,
      {{"START", Json(start).dump()},
       {"ASKING", labelled ? R"(ns.text ~ '\nAssistant:')" : "ns.text.rstrip(' ')"},
       {"LABELS", labels_lone_turn ? "true" : "loop.length > 1"},
       {"SPACED", labelled ? spaced : spaced + R"( and ns.text[-1:] not in ['', '\n'])"}});
}

}  // namespace muster

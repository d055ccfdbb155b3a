#include "worker/trainer/text/chat_template.h"

#include <algorithm>
#include <regex>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {
namespace {

constexpr std::string_view kEndOfReasoning = "</think>";

template <typename Work>
auto InTemplate(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    FailInvalid(
        "the model's chat template fails at {}; change the data to suit it, or set "
        "data.chat_format: plain",
        error.what());
  }
}

jinja::Template Compiled(const std::string& source) {
  return InTemplate([&] { return jinja::Template(source); });
}

size_t CommonLength(const auto& a, const auto& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, const ReadingSettings& data)
    : tokenizer_(tokenizer),
      plain_(Compiled(tokenizer.vocabulary().chat_template)),
      variables_(tokenizer.vocabulary().named_tokens),
      today_(ParseDate(data.template_date).value_or(kUsualTemplateDate)),
      names_languages_(tokenizer.vocabulary().chat_template.find("source_lang_code") !=
                       std::string::npos),
      reasons_(tokenizer.vocabulary().chat_template.find(kEndOfReasoning) != std::string::npos),
      end_token_(tokenizer.end_id()) {
  if (const std::string& source = tokenizer.vocabulary().tool_chat_template; !source.empty())
    with_tools_ = Compiled(source);
  for (const auto& [name, text] : data.template_variables) {
    const Json value = Json::parse(Lower(text), nullptr, /*allow_exceptions=*/false);
    jobs_variables_[name] = value.is_boolean() || value.is_number() ? value : Json(text);
  }
  variables_.update(jobs_variables_);
  Probe();
}

void ChatTemplate::Probe() {
  const std::string question = "7question7";
  const Utterance answer{Utterance::Role::kAssistant, "7answer7"};
  const Conversation conversation{.turns = {{Utterance::Role::kUser, question}},
                                  .source_language = "en",
                                  .target_language = "de"};
  // A template that expects the other form prints Python's spelling of the list, or nothing.
  const auto takes = [&](ContentForm form) {
    content_form_ = form;
    try {
      const std::string text = Render(conversation, &answer, false);
      return text.find(question) != text.npos && text.find(answer.text) != text.npos &&
             text.find("'type'") == text.npos && text.find("\"type\"") == text.npos;
    } catch (const Error&) {
      return false;
    }
  };
  const bool parts = takes(ContentForm::kParts);
  const bool text = takes(ContentForm::kText);
  content_form_ = !parts ? ContentForm::kText : text ? ContentForm::kEither : ContentForm::kParts;

  const std::string whole = Render(conversation, &answer, false);
  const size_t at = whole.rfind(answer.text);
  if (at == whole.npos)
    FailInvalid("the model's chat template leaves a reply's text out; set data.chat_format: plain");
  if (const std::string prompt = Render(conversation, nullptr, true);
      whole.starts_with(prompt) && prompt.size() <= at)
    reply_opening_ = whole.substr(prompt.size(), at - prompt.size());
  for (const int32_t token :
       tokenizer_.Encode(whole.substr(at + answer.text.size()), TextRole::kContinuation)) {
    if (Trim(tokenizer_.TextOfAdded(token)).empty()) continue;
    end_token_ = token;
    break;
  }
}

Json ChatTemplate::MessageOf(const Utterance& turn, const std::string& prefix,
                             const Conversation& conversation) const {
  constexpr std::array kRoles = {"user", "system", "user", "assistant", "tool"};
  Json message = {{"role", kRoles.at(static_cast<size_t>(turn.role))}, {"content", turn.text}};
  if (turn.fields.is_object()) message.update(turn.fields);
  const std::string text = prefix + message["content"].get<std::string>();
  const bool translates = names_languages_ && message["role"] == "user";
  if (turn.parts.is_array() && prefix.empty() &&
      (content_form_ != ContentForm::kText || translates)) {
    message["content"] = turn.parts;
  } else if (content_form_ == ContentForm::kParts || translates) {
    Json part = {{"type", "text"}, {"text", text}};
    if (translates)
      part.update({{"source_lang_code", conversation.source_language},
                   {"target_lang_code", conversation.target_language}});
    message["content"] = Json::array({part});
  } else {
    message["content"] = text;
  }
  return message;
}

std::string ChatTemplate::Render(const Conversation& conversation, const Utterance* reply,
                                 bool asks_for_reply) const {
  Json variables = variables_;
  if (conversation.template_variables.is_object())
    variables.update(conversation.template_variables);
  variables.update({{"tools", conversation.tools},
                    {"documents", nullptr},
                    {"add_generation_prompt", asks_for_reply}});
  Json& messages = variables["messages"] = Json::array();
  for (const Utterance& turn : conversation.turns)
    messages.push_back(MessageOf(turn, messages.empty() ? conversation.prefix : "", conversation));
  if (reply != nullptr) messages.push_back(MessageOf(*reply, "", conversation));
  return InTemplate([&] {
    return (with_tools_ && !conversation.tools.is_null() ? *with_tools_ : plain_)
        .Render(variables, today_);
  });
}

std::vector<int32_t> ChatTemplate::Prompt(const Conversation& conversation) const {
  return tokenizer_.Encode(Render(conversation, nullptr, true));
}

ChatTemplate::Reply ChatTemplate::ReplyTo(const Conversation& conversation,
                                          const std::vector<int32_t>& prompt,
                                          const Utterance& reply) const {
  const std::string whole = Render(conversation, &reply, false);
  Reply found{.tokens = tokenizer_.Encode(whole), .end = end_token_};
  found.shared = CommonLength(prompt, found.tokens);
  // Some templates write the earlier turns in another way once there is a reply, as Mistral's does
  // the system turn. The model must learn from the prompt that it will be given.
  const std::string asked = found.shared < prompt.size() ? Render(conversation, nullptr, true) : "";
  if (!asked.empty() &&
      (found.shared == 0 ||
       CommonLength(asked, whole) < CommonLength(asked, Render(conversation, nullptr, false)))) {
    const std::string ending = asked.substr(asked.size() - std::min<size_t>(asked.size(), 8));
    const size_t at = whole.rfind(ending);
    found.tokens = tokenizer_.Encode(
        at == whole.npos ? reply_opening_ + reply.text : whole.substr(at + ending.size()),
        TextRole::kContinuation);
    found.shared = prompt.size();
  } else {
    found.tokens.erase(found.tokens.begin(),
                       found.tokens.begin() + static_cast<int64_t>(found.shared));
  }
  // What follows the end of the turn is the next one's. A call of a tool may have an end of its
  // own.
  const auto last = std::ranges::find(found.tokens.rbegin(), found.tokens.rend(), end_token_);
  if (last != found.tokens.rend()) {
    found.tokens.erase(last.base() - 1, found.tokens.end());
  } else if (!found.tokens.empty() && end_token_ != tokenizer_.end_id() &&
             !tokenizer_.TextOfAdded(found.tokens.back()).empty()) {
    found.end = found.tokens.back();
    found.tokens.pop_back();
  }
  return found;
}

std::string ChatTemplate::Content(std::string written) const {
  if (const size_t end = reasons_ ? written.rfind(kEndOfReasoning) : written.npos;
      end != written.npos)
    return written.erase(0, written.find_first_not_of("\n ", end + kEndOfReasoning.size()));
  // Decoding has already dropped the special tokens.
  const std::string opening =
      tokenizer_.Decode(tokenizer_.Encode(reply_opening_, TextRole::kContinuation));
  return written.starts_with(opening) ? written.substr(opening.size()) : written;
}

std::string ChatTemplate::Standalone() const {
  const std::string& source = tokenizer_.vocabulary().chat_template;
  std::string text;
  for (const auto& [name, value] : jobs_variables_.items())
    text += std::format("{{% set {0} = {0} | default({1}) %}}", name, value.dump());
  if (!text.empty()) text += "\n";  // Jinja drops the line break after a tag.
  static const std::regex kCall(R"(strftime_now\(\s*("[^"]{0,100}"|'[^']{0,100}')\s*\))");
  size_t done = 0;
  for (size_t at = 0; (at = source.find("strftime_now(", at)) != source.npos; ++at) {
    const std::string call = source.substr(at, 150);
    std::smatch match;
    if (at < done || !std::regex_search(call, match, kCall, std::regex_constants::match_continuous))
      continue;
    text += source.substr(done, at - done) +
            Json(jinja::Template("{{" + match.str() + "}}").Render(Json::object(), today_)).dump();
    done = at + match.length();
  }
  return text.empty() || with_tools_ ? "" : text + source.substr(done);
}

bool ChatTemplate::TakesTools() const {
  return with_tools_ || tokenizer_.vocabulary().chat_template.find("tools") != std::string::npos;
}

}  // namespace muster

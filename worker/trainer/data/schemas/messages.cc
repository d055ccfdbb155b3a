#include "worker/trainer/data/schemas/messages.h"

#include <algorithm>
#include <map>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/text.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/marks.h"

namespace muster {
namespace {

std::string RoleKey(const Json& message) {
  return FirstColumn(message, {"role", "from", "speaker"});
}

Utterance::Role RoleNamed(const std::string& name) {
  using enum Utterance::Role;
  static const std::map<std::string, Utterance::Role> kRoles = {{"system", kSystem},
                                                                {"developer", kSystem},
                                                                {"user", kUser},
                                                                {"human", kUser},
                                                                {"prompter", kUser},
                                                                {"assistant", kAssistant},
                                                                {"gpt", kAssistant},
                                                                {"chatgpt", kAssistant},
                                                                {"bard", kAssistant},
                                                                {"bing", kAssistant},
                                                                {"bot", kAssistant},
                                                                {"chatbot", kAssistant},
                                                                {"ai", kAssistant},
                                                                {"model", kAssistant},
                                                                {"function_call", kAssistant},
                                                                {"tool_call", kAssistant},
                                                                {"tool", kTool},
                                                                {"function", kTool},
                                                                {"observation", kTool},
                                                                {"ipython", kTool},
                                                                {"tool_response", kTool},
                                                                {"function_response", kTool}};
  const auto found = kRoles.find(Lower(Trim(name)));
  if (found == kRoles.end())
    FailInvalid("a turn has the role {}; use system, user, assistant or tool", Quoted(name));
  return found->second;
}

// Content may be a list of parts, and a reply may call tools in place of speaking.
std::string TextOf(const Json& message) {
  std::vector<std::string> pieces;
  const auto add = [&](const Json& value) {
    const Json& text = value.is_object() && value.contains("text") ? value["text"] : value;
    if (text.is_null()) return;
    std::string piece = text.is_string() ? text.get<std::string>() : text.dump();
    if (!piece.empty()) pieces.push_back(std::move(piece));
  };
  const std::string content_key = FirstColumn(message, {"content", "value", "text", "message"});
  const std::string calls_key = FirstColumn(message, {"tool_calls", "function_call"});
  if (content_key.empty() && calls_key.empty())
    FailInvalid("a turn has no content; it has {}", Join(ColumnNames(message)));
  if (const Json* content = FindColumn(message, content_key);
      content != nullptr && content->is_array()) {
    for (const Json& part : *content) {
      const std::string type = OptionalText(part, "type");
      if (type.find("image") == type.npos && type.find("audio") == type.npos) add(part);
    }
  } else if (content != nullptr) {
    add(*content);
  }
  if (const Json* calls = FindColumn(message, calls_key)) {
    for (const Json& call : calls->is_array() ? *calls : Json::array({*calls}))
      add(call.contains("function") ? call["function"] : call);
  }
  return Join(pieces, "\n");
}

const Json* ContentOf(const Json& message) {
  return FindColumn(message, FirstColumn(message, {"content", "value", "text", "message"}));
}

// OpenAI's API writes a call's arguments as a string of JSON, and templates take an object.
Json CallsForTemplate(const Json& given) {
  Json calls = Json::array();
  for (const Json& each : given.is_array() ? given : Json::array({given})) {
    Json call = each.contains("function") ? each : Json{{"type", "function"}, {"function", each}};
    if (Json& function = call["function"]; function.contains("arguments") &&
                                           function["arguments"].is_string() &&
                                           Json::accept(function["arguments"].get<std::string>()))
      function["arguments"] =
          ParseJson(function["arguments"].get<std::string>(), "a call's arguments");
    calls.push_back(std::move(call));
  }
  return calls;
}

// Sorts a list of parts into the message's text, its reasoning and its calls.
void SortParts(const Json& parts, Json& message, std::set<std::string>& unused) {
  Json texts = Json::array();
  for (const Json& given : parts) {
    const Json part = WithoutNulls(given);
    const std::string type = Lower(OptionalText(part, "type"));
    const std::string key =
        FirstColumn(part, {"text", "value", "content", "thinking", "reasoning"});
    const Json inner = part.is_object() ? (key.empty() ? Json() : *FindColumn(part, key)) : part;
    if (type == "tool_use" || type == "tool_call" || type == "function_call") {
      const Json call = inner.is_string() && Json::accept(inner.get<std::string>())
                            ? ParseJson(inner.get<std::string>(), "a call")
                            : part;
      if (!message["tool_calls"].is_array()) message["tool_calls"] = Json::array();
      message["tool_calls"].push_back(type == "tool_use"
                                          ? Json{{"name", OptionalText(part, "name")},
                                                 {"arguments", part.value("input", Json::object())}}
                                          : call);
    } else if ((type == "thinking" || type == "reasoning") && inner.is_string()) {
      message["reasoning_content"] =
          OptionalText(message, "reasoning_content") + inner.get<std::string>();
    } else if (type == "tool_result" && inner.is_array()) {
      SortParts(inner, message, unused);
      texts.insert(texts.end(), message["content"].begin(), message["content"].end());
    } else if (inner.is_string() &&
               (type.empty() || type.ends_with("text") || type.starts_with("tool"))) {
      texts.push_back(part.contains("text") ? part : Json{{"type", "text"}, {"text", inner}});
      texts.back()["type"] = "text";
    } else if (!part.empty()) {
      unused.insert(!type.empty() ? type : part.is_object() ? part.begin().key() : "content");
    }
    if (type == "tool_result") message[RoleKey(message)] = "tool";
  }
  message["content"] = std::move(texts);
}

// The message as OpenAI's API would have it, whoever wrote it.
Json InUsualForm(const Json& given, std::set<std::string>& unused) {
  const std::string key = FirstColumn(given, {"content", "value", "text", "message", "parts"});
  const Json* content = FindColumn(given, key);
  const bool has_parts = content != nullptr && (content->is_array() || content->contains("type") ||
                                                content->contains("parts"));
  const std::string role = RoleKey(given);
  JsonMembers members;
  for (const auto& [name, value] : given.items()) {
    if (!has_parts || &value != content)
      members.emplace_back(IsSameName(name, role) ? role : name, value);
  }
  Json message = ObjectOf(std::move(members));
  if (has_parts) {
    const Json& inner = content->contains("parts") ? content->at("parts") : *content;
    SortParts(inner.is_array() ? inner : Json::array({inner}), message, unused);
  }
  for (const char* name : {"tool_calls", "function_call"}) {
    if (!message.contains(name) || message[name].empty()) continue;
    const Json calls = message[name].is_string() ? StructuredColumn(message, name) : message[name];
    message.erase(name);
    message["tool_calls"] = CallsForTemplate(WithoutNulls(calls));
  }
  return message;
}

bool IsTrained(const Json& message, int64_t rules) {
  if (rules == 1) return message.value("weight", Json()) != 0;
  return std::ranges::none_of(message.get_ref<const Json::object_t&>(), [](const auto& member) {
    return !MarkAllows(member.first, member.second, /*numbers_judge=*/true).value_or(true);
  });
}

// What a chat template may read of a message, beside its role and its text.
void KeepForTemplate(const Json& message, Utterance& turn) {
  const Json* content = ContentOf(message);
  const bool has_parts = content != nullptr && content->is_array();
  if (message.size() == 2 && content != nullptr && !has_parts) return;
  const std::string role = RoleKey(message);
  JsonMembers fields;
  for (const auto& [key, value] : message.items()) {
    if (value.is_null() || &value == content || Lower(key) == role || key == "content") continue;
    const bool calls = key == "tool_calls" || key == "function_call";
    if (!calls || !value.empty())
      fields.emplace_back(calls ? "tool_calls" : key,
                          calls ? CallsForTemplate(WithoutNulls(value)) : value);
  }
  turn.fields = ObjectOf(std::move(fields));
  if (turn.fields.contains("tool_calls"))
    turn.fields["content"] = content == nullptr ? "" : TextOf({{"content", *content}});
  if (has_parts && std::ranges::all_of(*content, [](const Json& part) {
        return part.contains("text") && part["text"].is_string();
      }))
    turn.parts = WithoutNulls(*content);
}

// The datasets library stores a sequence of objects as an object of sequences.
Json Transposed(const Json& lists) {
  std::vector<JsonMembers> turns;
  for (const auto& [key, list] : lists.items()) {
    if (!list.is_array()) FailInvalid("expected a list of turns; found an object");
    const size_t count = std::min<size_t>(list.size(), kMaxTurns + 1);
    turns.resize(std::max(turns.size(), count));
    for (size_t i = 0; i < count; ++i) turns[i].emplace_back(key, list[i]);
  }
  Json messages = Json::array();
  for (JsonMembers& turn : turns) messages.push_back(ObjectOf(std::move(turn)));
  return messages;
}

}  // namespace

bool IsMessageList(const Json& value) {
  return value.is_array() && !value.empty() && value[0].is_object() && !RoleKey(value[0]).empty();
}

Dialogue ParseMessages(const Json& messages, int64_t rules) {
  if (messages.is_object()) return ParseMessages(Transposed(messages), rules);
  if (messages.size() > kMaxTurns)
    FailInvalid("the conversation has more than {} turns; split it", kMaxTurns);
  Dialogue dialogue;
  std::vector<Utterance>& turns = dialogue.turns;
  for (const Json& given : messages) {
    if (given.is_string()) {  // UltraChat's turns are bare, and alternate.
      turns.push_back(
          {turns.size() % 2 == 0 ? Utterance::Role::kUser : Utterance::Role::kAssistant, given});
      continue;
    }
    if (RoleKey(given).empty()) FailInvalid("a turn has no role: {}", Quoted(given.dump()));
    const Json message = rules == 1 ? given : InUsualForm(given, dialogue.unused);
    Utterance turn{RoleNamed(OptionalText(message, RoleKey(message))), TextOf(message),
                   IsTrained(message, rules)};
    KeepForTemplate(message, turn);
    if (!Trim(turn.text).empty()) {
      turns.push_back(std::move(turn));
    } else if (!OptionalText(message, "reasoning_content").empty()) {
      dialogue.unused.insert("reasoning_content");
    }
  }
  return dialogue;
}

Json WithoutNulls(Json value) {
  if (value.is_array()) {
    for (Json& item : value) item = WithoutNulls(std::move(item));
  }
  if (!value.is_object()) return value;
  JsonMembers members;
  for (const auto& [key, member] : value.items()) {
    if (!member.is_null()) members.emplace_back(key, WithoutNulls(std::move(member)));
  }
  return ObjectOf(std::move(members));
}

std::string Transcript(std::span<const Utterance> turns) {
  if (turns.size() == 1) return turns[0].text;
  std::vector<std::string> lines;
  for (const Utterance& turn : turns) lines.push_back(turn.Labelled());
  return Join(lines, "\n");
}

}  // namespace muster

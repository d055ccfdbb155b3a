#include "worker/trainer/data/schemas/messages.h"

#include <algorithm>
#include <map>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/text.h"
#include "worker/trainer/data/schemas/columns.h"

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

// What a chat template may read of a message, beside its role and its text.
void KeepForTemplate(const Json& message, Utterance& turn) {
  const Json* content = ContentOf(message);
  const bool has_parts = content != nullptr && content->is_array();
  if (message.size() == 2 && content != nullptr && !has_parts) return;
  JsonMembers fields;
  for (const auto& [key, value] : message.items()) {
    if (value.is_null() || &value == content || Lower(key) == RoleKey(message) || key == "weight" ||
        key == "content")
      continue;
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

std::vector<Utterance> ParseMessages(const Json& messages) {
  if (messages.is_object()) return ParseMessages(Transposed(messages));
  if (messages.size() > kMaxTurns)
    FailInvalid("the conversation has more than {} turns; split it", kMaxTurns);
  std::vector<Utterance> turns;
  for (const Json& message : messages) {
    Utterance turn;
    if (message.is_string()) {  // UltraChat's turns are bare, and alternate.
      turn = {turns.size() % 2 == 0 ? Utterance::Role::kUser : Utterance::Role::kAssistant,
              message};
    } else if (const std::string key = RoleKey(message); !key.empty()) {
      turn = {RoleNamed(OptionalText(message, key)), TextOf(message),
              message.value("weight", Json()) != 0};
      KeepForTemplate(message, turn);
    } else {
      FailInvalid("a turn has no role: {}", Quoted(message.dump()));
    }
    if (!Trim(turn.text).empty() || message.is_string()) turns.push_back(std::move(turn));
  }
  return turns;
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

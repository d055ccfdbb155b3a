#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/base/json.h"

namespace muster {

// A turn of a conversation.
struct Utterance {
  enum class Role : uint8_t { kPlain, kSystem, kUser, kAssistant, kTool };

  Role role = Role::kPlain;  // kPlain is the input of a row that is no conversation.
  std::string text;
  bool trained = true;  // A file may mark a reply as context only.
  // These two are for chat templates. The first has the message's other keys, such as tool_calls,
  // and its content if that isn't the text. The second has its content if that is a list of parts.
  Json fields;
  Json parts;

  // As it stands in a model's input: "User: hello".
  std::string Labelled() const {
    constexpr std::array<const char*, 5> kLabels = {"",
                                                    "System: ", "User: ", "Assistant: ", "Tool: "};
    return kLabels.at(static_cast<size_t>(role)) + text;
  }
};

// All that comes before a reply.
struct Conversation {
  std::string prefix;  // It goes before the first turn's text.
  std::vector<Utterance> turns;
  Json tools;
  Json template_variables;
  std::string source_language, target_language;
};

}  // namespace muster

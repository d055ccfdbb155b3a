#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace muster {

// A turn of a conversation.
struct Utterance {
  enum class Role : uint8_t { kPlain, kSystem, kUser, kAssistant, kTool };

  Role role = Role::kPlain;  // kPlain is the input of a row that is no conversation.
  std::string text;
  bool trained = true;  // A file may mark a reply as context only.

  // As it stands in a model's input: "User: hello".
  std::string Labelled() const {
    constexpr std::array<const char*, 5> kLabels = {"",
                                                    "System: ", "User: ", "Assistant: ", "Tool: "};
    return kLabels.at(static_cast<size_t>(role)) + text;
  }
};

}  // namespace muster

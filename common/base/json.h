#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace muster {

// Keeps keys in the order given, which is the order that people read them in.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;

// Errors start with `where`. Refuses nesting past kMaxJsonDepth.
Json ParseJson(std::string_view text, std::string_view where);
// With sorted keys. Json would take quadratic time over an object as large as a vocabulary.
nlohmann::json ParseLargeJson(std::string_view text, std::string_view where);
// Indented, with a final line break.
std::string PrettyJson(const Json& json);

// Protobuf's own JSON, for messages that are stored as files or printed by programs.
std::string MessageToJson(const google::protobuf::Message& message);
void MessageFromJson(std::string_view text, std::string_view where,
                     google::protobuf::Message& message);

}  // namespace muster

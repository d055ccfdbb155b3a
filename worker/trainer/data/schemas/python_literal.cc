#include "worker/trainer/data/schemas/python_literal.h"

#include <absl/strings/numbers.h>
#include <unicode/unistr.h>

#include <map>

#include "common/base/json.h"

namespace muster {
namespace {

// Takes a string off the text, which starts with its quote.
std::optional<std::string> TakePythonString(std::string_view& text) {
  static const std::map<char, char> kEscapes = {{'n', '\n'},  {'t', '\t'},  {'r', '\r'},
                                                {'\\', '\\'}, {'\'', '\''}, {'"', '"'}};
  std::string value;
  size_t i = 1;
  for (; i < text.size() && text[i] != text[0]; ++i) {
    if (text[i] != '\\' || i + 1 == text.size()) {
      value += text[i];
    } else if (const char kind = text[++i]; kEscapes.contains(kind)) {
      value += kEscapes.at(kind);
    } else {
      const size_t digits = kind == 'x' ? 2 : kind == 'u' ? 4 : kind == 'U' ? 8 : 0;
      int32_t code = 0;
      if (!absl::SimpleHexAtoi(text.substr(i + 1, digits), &code)) return std::nullopt;
      icu::UnicodeString(code).toUTF8String(value);
      i += digits;
    }
  }
  if (i >= text.size()) return std::nullopt;
  text.remove_prefix(i + 1);
  return value;
}

std::string_view TakePythonWord(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \n\t,:[]{}()'\""));
  text.remove_prefix(word.size());
  return word;
}

}  // namespace

std::optional<std::string> PythonLiteralAsJson(std::string_view text) {
  static const std::map<std::string_view, std::string_view> kWords = {
      {"None", "null"}, {"nan", "null"}, {"True", "true"}, {"False", "false"}};
  std::string json;
  std::string closers;  // What each open bracket ends with. The call of array() ends with nothing.
  const auto begin_value = [&] {
    if (!json.empty() && std::string_view("[{:").find(json.back()) == std::string_view::npos)
      json += ',';
  };
  while (!text.empty()) {
    const char letter = text[0];
    if (letter == '\'' || letter == '"') {
      const std::optional<std::string> value = TakePythonString(text);
      if (!value) return std::nullopt;
      begin_value();
      json += Json(*value).dump(-1, ' ', false, Json::error_handler_t::replace);
    } else if (const std::string_view word = TakePythonWord(text); word == "array") {
      if (!text.starts_with('(')) return std::nullopt;
      text.remove_prefix(1);
      closers += ' ';
    } else if (word.starts_with("dtype=")) {
      text.remove_prefix(std::min(text.find(')'), text.size()));
    } else if (!word.empty()) {
      begin_value();
      json += kWords.contains(word) ? kWords.at(word) : word;
    } else {
      text.remove_prefix(1);
      if (letter == ':') json += ':';
      if (letter == '[' || letter == '(' || letter == '{') {
        begin_value();
        json += letter == '{' ? '{' : '[';
        closers += letter == '{' ? '}' : ']';
      } else if (letter == ']' || letter == ')' || letter == '}') {
        if (closers.empty()) return std::nullopt;
        json += closers.back();
        closers.pop_back();
      }
    }
  }
  return Json::accept(json) ? std::optional(json) : std::nullopt;
}

}  // namespace muster

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct XML_ParserStruct;

namespace muster {

// Expat's events, one at a time. Names come without their prefixes. It opens no other file, and
// Expat bounds what entities can grow to.
class XmlReader {
 public:
  struct Event {
    enum class Kind : uint8_t { kOpen, kClose, kText };

    Kind kind{};
    std::string text;  // Or the element's name.
    std::map<std::string, std::string> attributes;
    int64_t line = 0;

    bool Opens(std::string_view name) const { return kind == Kind::kOpen && text == name; }
    bool Closes(std::string_view name) const { return kind == Kind::kClose && text == name; }
    // Empty if it has none of that name.
    std::string Attribute(const std::string& name) const;
  };

  // `next_chunk` gives UTF-8, and nothing at the end. `name` is for errors, which are kInvalid.
  XmlReader(std::string name, std::function<std::string_view()> next_chunk);
  XmlReader(const XmlReader&) = delete;

  // Null at the end. Valid until the next call.
  const Event* Next();

 private:
  Event& Add(Event::Kind kind, std::string_view text);

  std::string name_;
  std::function<std::string_view()> next_chunk_;
  std::unique_ptr<XML_ParserStruct, void (*)(XML_ParserStruct*)> parser_;
  std::vector<Event> events_;  // Those of the last chunk.
  size_t next_ = 0;
  bool ended_ = false;
};

}  // namespace muster

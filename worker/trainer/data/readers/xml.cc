#include "worker/trainer/data/readers/xml.h"

#include <expat.h>

#include "common/base/error.h"
#include "worker/trainer/data/readers/text_reader.h"

namespace muster {
namespace {

std::string_view LocalName(std::string_view name) { return name.substr(name.find(':') + 1); }

}  // namespace

std::string XmlReader::Event::Attribute(const std::string& name) const {
  const auto found = attributes.find(name);
  return found == attributes.end() ? "" : found->second;
}

XmlReader::XmlReader(std::string name, std::function<std::string_view()> next_chunk)
    : name_(std::move(name)),
      next_chunk_(std::move(next_chunk)),
      parser_(XML_ParserCreate("UTF-8"), XML_ParserFree) {
  XML_SetUserData(parser_.get(), this);
  XML_SetElementHandler(
      parser_.get(),
      [](void* self, const char* element, const char** pairs) {
        Event& event = static_cast<XmlReader*>(self)->Add(Event::Kind::kOpen, LocalName(element));
        for (; *pairs != nullptr; pairs += 2)
          event.attributes.emplace(LocalName(pairs[0]), pairs[1]);
      },
      [](void* self, const char* element) {
        static_cast<XmlReader*>(self)->Add(Event::Kind::kClose, LocalName(element));
      });
  XML_SetCharacterDataHandler(parser_.get(), [](void* self, const char* text, int size) {
    static_cast<XmlReader*>(self)->Add(Event::Kind::kText, {text, static_cast<size_t>(size)});
  });
}

XmlReader::Event& XmlReader::Add(Event::Kind kind, std::string_view text) {
  if (kind == Event::Kind::kText && !events_.empty() && events_.back().kind == kind) {
    events_.back().text += text;
    return events_.back();
  }
  return events_.emplace_back(Event{
      kind, std::string(text), {}, static_cast<int64_t>(XML_GetCurrentLineNumber(parser_.get()))});
}

const XmlReader::Event* XmlReader::Next() {
  for (size_t silent = 0; next_ == events_.size();) {
    if (ended_) return nullptr;
    events_.clear();
    next_ = 0;
    const std::string_view chunk = next_chunk_();
    ended_ = chunk.empty();
    silent += chunk.size();
    if (silent > kMaxRowBytes)
      FailInvalid("{} has a tag over the limit of 16 MiB; remove it", name_);
    if (XML_Parse(parser_.get(), chunk.data(), static_cast<int>(chunk.size()), ended_ ? 1 : 0) !=
        XML_STATUS_OK) {
      FailInvalid("{}:{}: not valid XML ({}); mend it, or if it isn't UTF-8, set data.encoding",
                  name_, XML_GetCurrentLineNumber(parser_.get()),
                  XML_ErrorString(XML_GetErrorCode(parser_.get())));
    }
  }
  return &events_[next_++];
}

}  // namespace muster

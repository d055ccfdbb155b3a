// Translation memories. Each unit becomes a row with a `translation`, its source language first.
#include <absl/strings/ascii.h>

#include <algorithm>

#include "common/base/json_object.h"
#include "common/base/text.h"
#include "worker/trainer/data/readers/rows.h"
#include "worker/trainer/data/readers/text_reader.h"
#include "worker/trainer/data/readers/xml.h"

namespace muster {
namespace {

// These hold the formatting codes of the document that was translated.
bool HoldsMarkup(const std::string& element) {
  return element == "bpt" || element == "ept" || element == "ph" || element == "it" ||
         element == "ut";
}

std::string ReadSegment(XmlReader& xml, const TextReader& reader) {
  using enum XmlReader::Event::Kind;
  std::string text;
  int markup = 0;
  bool parted = false;
  for (const auto* event = xml.Next(); event != nullptr && !event->Closes("seg");
       event = xml.Next()) {
    if (event->kind != kText && HoldsMarkup(event->text)) markup += event->kind == kOpen ? 1 : -1;
    parted |= event->Opens("ph");
    if (event->kind == kText && markup == 0 && !event->text.empty()) {
      // A placeholder between two words stands for a break, or for a picture.
      if (std::exchange(parted, false) && !text.empty() && absl::ascii_isgraph(text.back()) &&
          absl::ascii_isalnum(event->text[0]))
        text += ' ';
      text += event->text;
    }
    if (text.size() > kMaxRowBytes) reader.FailTooLong(event->line);
  }
  return std::string(Trim(text));
}

}  // namespace

void ReadTmxRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  sink.form.description = "TMX";
  TextReader reader(file, options.data.encoding);
  size_t taken = 0;
  XmlReader xml(file.name, [&] {
    reader.Skip(taken);
    taken = reader.Peek().size();
    return reader.Peek();
  });
  std::string source_language;
  std::string language;
  XmlReader::Event unit;
  JsonMembers texts;
  size_t bytes = 0;
  while (const XmlReader::Event* event = xml.Next()) {
    if (event->Opens("header")) source_language = Lower(event->Attribute("srclang"));
    if (event->Opens("tuv")) language = event->Attribute("lang");
    if (event->Opens("tu")) unit = *event;
    if (event->Opens("seg")) {
      bytes += texts.emplace_back(language, ReadSegment(xml, reader))
                   .second.get_ref<std::string&>()
                   .size() +
               64;
      if (bytes > kMaxRowBytes) reader.FailTooLong(unit.line);
    } else if (event->Closes("tu")) {
      std::ranges::stable_partition(
          texts, [&](const auto& each) { return Lower(each.first) == source_language; });
      Json row = {{"translation", ObjectOf(std::exchange(texts, {}))}};
      if (!unit.Attribute("tuid").empty()) row["id"] = unit.Attribute("tuid");
      bytes = 0;
      sink.take(std::move(row), unit.line);
    }
  }
}

}  // namespace muster

// Excel's .xlsx, which is a zip of XML. FreeXL would read it in one call, but it drops inline
// strings, formulas' text and all but the last run of formatted text, and says nothing.
#include <absl/strings/numbers.h>
#include <unicode/unistr.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/os/zip_reader.h"
#include "worker/trainer/data/readers/table_columns.h"
#include "worker/trainer/data/readers/xml.h"

namespace muster {
namespace {

constexpr uint64_t kMaxPartBytes = uint64_t{2} << 30;
constexpr size_t kMaxSheetColumns = 16'384;  // Excel's own limit.

// Characters that XML can't hold are written as _x000D_. A CR is part of a line break there.
std::string WithoutEscapes(std::string_view text) {
  std::string plain;
  for (size_t at = text.find("_x"); at != text.npos; at = text.find("_x")) {
    int32_t code = 0;
    const bool escape = at + 6 < text.size() && text[at + 6] == '_' &&
                        absl::SimpleHexAtoi(text.substr(at + 2, 4), &code);
    plain += text.substr(0, escape ? at : at + 2);
    if (escape && code != '\r') icu::UnicodeString(code).toUTF8String(plain);
    text.remove_prefix(at + (escape ? 7 : 2));
  }
  return plain.append(text);
}

// All the text and values up to the element's end, without the guides to pronunciation.
std::string TextUpTo(XmlReader& xml, std::string_view element) {
  std::string text;
  bool inside = false;
  bool phonetic = false;
  for (const auto* event = xml.Next(); event != nullptr && !event->Closes(element);
       event = xml.Next()) {
    if (event->kind == XmlReader::Event::Kind::kText) {
      if (inside && !phonetic) text += event->text;
      if (text.size() > kMaxRowBytes) FailRowTooLong();
      continue;
    }
    inside = event->Opens("t") || event->Opens("v");
    if (event->text == "rPh") phonetic = event->Opens("rPh");
  }
  return WithoutEscapes(text);
}

class Workbook {
 public:
  struct Sheet {
    std::string name;
    std::string part;
  };

  explicit Workbook(const NamedPath& file) : name_(file.name), zip_(file.path) {
    if (zip_.get() == nullptr)
      FailInvalid("{} is a zip archive or a workbook that is damaged; copy it again", name_);
    if (!Has("xl/workbook.xml")) {
      FailInvalid("{} is {}", name_,
                  Has("word/document.xml") ? "a Word document; save it as plain text"
                  : Has("content.xml")     ? "an OpenDocument file; save it as .xlsx, or as CSV"
                                           : "a zip archive; unpack it");
    }
    std::map<std::string, std::string> parts;
    for (const auto xml = Open("xl/_rels/workbook.xml.rels"); const auto* event = xml->Next();) {
      if (!event->Opens("Relationship")) continue;
      const std::string target = event->Attribute("Target");
      const std::string part = target.starts_with('/') ? target.substr(1) : "xl/" + target;
      if (event->Attribute("Type").ends_with("/worksheet")) parts[event->Attribute("Id")] = part;
      if (event->Attribute("Type").ends_with("/sharedStrings") && strings_.empty())
        ReadStrings(part);
    }
    for (const auto xml = Open("xl/workbook.xml"); const auto* event = xml->Next();) {
      if (event->Opens("sheet") && parts.contains(event->Attribute("id")) && sheets_.size() < 1000)
        sheets_.push_back({Printable(event->Attribute("name")), parts[event->Attribute("id")]});
    }
  }

  const std::vector<Sheet>& sheets() const { return sheets_; }

  // It must not outlive the workbook.
  RecordSource RecordsOf(const Sheet& sheet) const {
    return [this, xml = Open(sheet.part), last = int64_t{0}](TableRecord& record) mutable {
      while (const auto* event = xml->Next()) {
        if (!event->Opens("row")) continue;
        record = {.line = last = std::max(last + 1, ParseCount(event->Attribute("r")).value_or(0))};
        ReadCells(*xml, record);
        if (!record.IsBlank()) return true;
      }
      return false;
    };
  }

 private:
  bool Has(const char* part) const { return zip_name_locate(zip_.get(), part, 0) >= 0; }

  std::shared_ptr<XmlReader> Open(const std::string& part) const {
    const int64_t index = zip_name_locate(zip_.get(), part.c_str(), ZIP_FL_NOCASE);
    const auto entry = std::make_shared<ZipReader::Entry>(
        index < 0 ? ZipReader::Entry(nullptr, zip_fclose) : zip_.Open(index));
    return std::make_shared<XmlReader>(
        name_, [this, entry, buffer = std::string(1 << 16, '\0'), total = uint64_t{0}]() mutable {
          const int64_t size = *entry ? zip_.Read(*entry, buffer.data(), buffer.size()) : -1;
          if (size < 0) FailInvalid("{} is a damaged workbook; save it again", name_);
          total += size;
          if (total > kMaxPartBytes)
            FailInvalid("{} unpacks to more than the limit of 2 GiB; save it as CSV", name_);
          return std::string_view(buffer).substr(0, size);
        });
  }

  void ReadStrings(const std::string& part) {
    for (const auto xml = Open(part); const auto* event = xml->Next();) {
      if (event->Opens("si")) strings_.push_back(TextUpTo(*xml, "si"));
      if (strings_.size() > 20'000'000)
        FailInvalid("{} has more than the limit of 20 million texts; save it as CSV", name_);
    }
  }

  // "BC12" is the 55th column's.
  static size_t ColumnOf(std::string_view reference) {
    size_t column = 0;
    for (const char letter : reference.substr(0, 3)) {
      if (letter >= 'A' && letter <= 'Z') column = column * 26 + (letter - 'A' + 1);
    }
    return column;
  }

  void ReadCells(XmlReader& xml, TableRecord& record) const {
    size_t column = 0;
    size_t bytes = 0;
    for (const auto* event = xml.Next(); event != nullptr && !event->Closes("row");
         event = xml.Next()) {
      if (!event->Opens("c")) continue;
      column = std::max(column + 1, ColumnOf(event->Attribute("r")));
      const std::string type = event->Attribute("t");
      std::string text = TextUpTo(xml, "c");
      if (type == "s") {
        const int64_t place = ParseCount(text).value_or(INT64_MAX);
        if (place < 0 || place >= std::ssize(strings_))
          FailInvalid("{} is a damaged workbook; save it again", name_);
        text = strings_[place];
      }
      if (type == "b") text = text == "0" ? "false" : "true";
      if (type == "e")
        record.problem = std::format("a cell holds the error {}; mend it", Quoted(text));
      // Excel stores 0.1 as 0.10000000000000001.
      if (double number = 0; (type.empty() || type == "n") && absl::SimpleAtod(text, &number))
        text = std::format("{:.15g}", number);
      bytes += text.size();
      if (column > kMaxSheetColumns || bytes > kMaxRowBytes) FailRowTooLong();
      if (Trim(text).empty()) continue;
      record.cells.resize(column);
      record.cells.back() = Trim(text);
    }
  }

  std::string name_;
  ZipReader zip_;
  std::vector<Sheet> sheets_;
  std::vector<std::string> strings_;
};

}  // namespace

void ReadWorkbookRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  const Workbook workbook(file);
  const std::string& wanted = options.data.sheet;
  std::optional<Workbook::Sheet> chosen;
  std::vector<std::string> others;
  for (const Workbook::Sheet& sheet : workbook.sheets()) {
    if (TableRecord record; !workbook.RecordsOf(sheet)(record)) continue;
    if (!chosen && (wanted.empty() || Lower(wanted) == Lower(sheet.name))) {
      chosen = sheet;
    } else {
      others.push_back(Quoted(sheet.name));
    }
  }
  if (!chosen && wanted.empty()) return;
  if (!chosen)
    FailInvalid("{} has no sheet {} with rows; it has {}", file.name, Quoted(wanted), Join(others));
  sink.form.description = std::format("the Excel sheet {}", Quoted(chosen->name));
  if (wanted.empty() && !others.empty()) {
    sink.form.warnings.push_back(
        std::format("of {} only the sheet {} is read, and not {}; name one with data.sheet",
                    file.name, Quoted(chosen->name), Join(others)));
  }
  // A sheet leaves out the empty cells at a row's end, where a text file has their delimiters.
  size_t width = 0;
  const auto padded = [&] {
    return [&width, next = workbook.RecordsOf(*chosen)](TableRecord& record) {
      if (!next(record)) return false;
      record.cells.resize(std::max(record.cells.size(), width));
      return true;
    };
  };
  for (const TableSample ragged(padded(), options); const TableRecord& record : ragged.records)
    width = std::max(width, record.cells.size());
  TakeRecords(file, TableSample(padded(), options), padded(), options, sink);
}

}  // namespace muster

#include "worker/trainer/data/readers/rows.h"

#include <algorithm>
#include <deque>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/data_files.h"
#include "worker/trainer/data/readers/arrow_module.h"
#include "worker/trainer/data/readers/json_values.h"
#include "worker/trainer/data/readers/text_reader.h"

namespace muster {
namespace {

constexpr const char* kArrowForm = "Parquet or Arrow";

void ReadAlignedRows(const DataSource& source, const RowOptions& options, const RowSink& sink) {
  sink.form.description = "aligned files";
  std::vector<NamedPath> files = source.targets;
  files.insert(files.begin(), source.file);
  std::deque<TextReader> readers;
  for (const NamedPath& file : files) readers.emplace_back(file, options.data.encoding);
  std::vector<std::string> texts(files.size());
  for (int64_t line = 1;; ++line) {
    std::vector<const NamedPath*> going;
    std::vector<const NamedPath*> ended;
    for (size_t i = 0; i < files.size(); ++i)
      (readers[i].ReadLine(texts[i]) ? going : ended).push_back(&files[i]);
    if (going.empty()) return;
    const bool blank =
        std::ranges::all_of(texts, [](const auto& text) { return Trim(text).empty(); });
    if (blank && (!options.keeps_blank_lines || !ended.empty())) continue;
    if (!ended.empty()) {
      FailInvalid(
          "{}:{}: {} has ended, so the files aren't aligned; give them the same number of lines",
          going[0]->name, line, ended[0]->name);
    }
    sink.Try(line, [&] {
      for (size_t i = 0; i < files.size(); ++i) {
        if (!IsUtf8(texts[i])) FailNotUtf8(files[i].name);
      }
      const Json target =
          texts.size() == 2 ? Json(texts[1]) : Json(std::vector(texts.begin() + 1, texts.end()));
      return Json{
          {"source", texts[0]}, {"target", target}, {"language", source.to}, {"line", line}};
    });
  }
}

void ReadPlainRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  sink.form.description = "plain text, a line to a row";
  TextReader reader(file, options.data.encoding);
  for (std::string line; reader.ReadLine(line);) {
    if (Trim(line).empty() && !options.keeps_blank_lines) continue;
    sink.Try(reader.line_number() - 1, [&] {
      if (!IsUtf8(line)) FailNotUtf8("the line");
      return Json{{"text", line}};
    });
  }
}

void ReadArrowRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  sink.form.description = kArrowForm;
  int64_t number = 0;
  bool in_sink = false;
  try {
    Arrow().read_rows(file.path.c_str(), {kMaxRowBytes, kMaxJsonDepth, !options.data.FirstRules()},
                      [&](Json row) {
                        in_sink = true;
                        sink.take(std::move(row), ++number);
                        in_sink = false;
                      });
  } catch (const Error& error) {
    if (in_sink) throw;
    Fail(error.kind(), "{}: row {}: {}", file.name, number + 1, Printable(error.what()));
  }
}

void RefuseOtherFormats(const NamedPath& file, std::string_view start) {
  using namespace std::string_view_literals;
  for (const auto& [magic, advice] :
       {std::pair{"PK\x03\x04"sv, "is a zip archive; unpack it"},
        std::pair{"7z\xbc\xaf\x27\x1c"sv, "is a 7z archive; unpack it"},
        std::pair{"Rar!\x1a\x07"sv, "is a RAR archive; unpack it"},
        std::pair{"\xd0\xcf\x11\xe0"sv, "is in Office's old format; save it as .xlsx, or as CSV"},
        std::pair{"%PDF-"sv, "is a PDF; extract its text"},
        std::pair{"SQLite format 3\0"sv, "is an SQLite database; export a table as CSV"},
        std::pair{"\x80\x04\x95"sv, "is a Python pickle; save it as Parquet or JSON Lines"},
        std::pair{"\x80\x05\x95"sv, "is a Python pickle; save it as Parquet or JSON Lines"},
        std::pair{"version https://git-lfs"sv, "is only a Git LFS pointer; run `git lfs pull`"}}) {
    if (start.starts_with(magic)) FailInvalid("{} {}", file.name, advice);
  }
  if (start.size() > 262 && start.substr(257, 5) == "ustar" && start[99] == '\0')
    FailInvalid("{} is a tar archive; unpack it", file.name);
}

bool LooksLikeJson(std::string_view start) {
  std::string squeezed(Trim(start).substr(0, 200));
  std::erase_if(squeezed,
                [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
  return squeezed.starts_with("{\"") || squeezed.starts_with("[{\"") ||
         squeezed.starts_with("[[\"");
}

// kAuto is left for a table or plain text.
DataFormat FormatOf(const NamedPath& file, const RowOptions& options) {
  const ReadingSettings& data = options.data;
  if (data.format != DataFormat::kAuto) return data.format;
  const std::string extension = FormatExtension(file.name);
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson")
    return DataFormat::kJson;
  TextReader reader(file, data.encoding);
  const std::string_view start = Trim(reader.Peek());
  if (LooksLikeJson(start) && (data.FirstRules() || !StartsWithBrokenJson(start)))
    return DataFormat::kJson;
  if (data.FirstRules() || extension == ".txt") return DataFormat::kAuto;
  if (extension == ".tmx" ||
      (start.starts_with('<') && start.substr(0, 1000).find("<tmx") != start.npos))
    return DataFormat::kTmx;
  if (start.starts_with("<?xml") || extension == ".sgm" ||
      Lower(start.substr(0, 14)) == "<!doctype html") {
    FailInvalid(
        "{} is XML or a web page, and of those only TMX is read; convert it, or set data.format: "
        "text to take its lines as they are",
        file.name);
  }
  return DataFormat::kAuto;
}

}  // namespace

void RowSink::Try(int64_t line, const std::function<Json()>& make) const {
  Json row;
  try {
    row = make();
  } catch (const Error& error) {
    refuse(error.what(), line);
    return;
  }
  take(std::move(row), line);
}

std::string PlaceIn(const DataSource& source, const FileForm& form, int64_t line) {
  return std::format("{}:{}{}", source.file.name, form.description == kArrowForm ? " row " : "",
                     line);
}

void ReadRows(const DataSource& source, const RowOptions& options, const RowSink& sink) {
  const NamedPath& file = source.file;
  const std::string start(ByteSource(file).Next());
  if (source.targets.empty() && start.starts_with("PK\x03\x04")) {
    ReadWorkbookRows(file, options, sink);
    return;
  }
  RefuseOtherFormats(file, start);
  for (const NamedPath& target : source.targets)
    RefuseOtherFormats(target, ByteSource(target).Next());
  if (!source.targets.empty()) {
    ReadAlignedRows(source, options, sink);
  } else if (IsArrowOrParquet(start) || FormatExtension(file.name) == ".parquet") {
    ReadArrowRows(file, options, sink);
  } else if (const DataFormat format = FormatOf(file, options); format == DataFormat::kJson) {
    ReadJsonRows(file, options, sink);
  } else if (format == DataFormat::kTmx) {
    ReadTmxRows(file, options, sink);
  } else if (format == DataFormat::kText || !ReadTableRows(file, options, sink)) {
    ReadPlainRows(file, options, sink);
  }
}

}  // namespace muster

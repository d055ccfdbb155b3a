#include "worker/trainer/data/readers/rows.h"

#include <dlfcn.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/data_files.h"
#include "common/os/process.h"
#include "worker/trainer/data/readers/arrow_module.h"
#include "worker/trainer/data/readers/text_reader.h"

namespace muster {
namespace {

std::vector<std::string> WordsOfName(std::string name) {
  std::ranges::replace(name, '/', '.');
  return Split(name, ".");
}

// "deu" for news.deu.txt beside news.eng.txt.
std::string DistinctPart(const std::string& name, const std::string& other) {
  std::vector<std::string> words = WordsOfName(name);
  std::vector<std::string> others = WordsOfName(other);
  while (!words.empty() && !others.empty() && words.back() == others.back()) {
    words.pop_back();
    others.pop_back();
  }
  return Join(std::span(std::ranges::mismatch(words, others).in1, words.end()), ".");
}

void ReadAlignedRows(const DataSource& source, const NamedPath& target_file,
                     const RowOptions& options, const RowSink& sink) {
  TextReader sources(source.file, options.encoding);
  TextReader targets(target_file, options.encoding);
  std::string left;
  std::string right;
  for (int64_t line = 1;; ++line) {
    const bool has_left = sources.ReadLine(left);
    const bool has_right = targets.ReadLine(right);
    if (!has_left && !has_right) return;
    if (Trim(left).empty() && Trim(right).empty()) continue;
    if (has_left != has_right) {
      FailInvalid(
          "{}:{}: {} has ended, so the files aren't aligned; give them the same number of lines",
          (has_left ? source.file : target_file).name, line,
          (has_left ? target_file : source.file).name);
    }
    sink.Try(std::format("{}:{}", (IsUtf8(left) ? target_file : source.file).name, line), [&] {
      RequireUtf8(left);
      RequireUtf8(right);
      return Json{
          {"source", left}, {"target", right}, {"language", source.language}, {"line", line}};
    });
  }
}

void ReadPlainRows(const NamedPath& file, const RowOptions& options, const RowSink& sink) {
  TextReader reader(file, options.encoding);
  for (std::string line; reader.ReadLine(line);) {
    if (Trim(line).empty()) continue;
    sink.Try(std::format("{}:{}", file.name, reader.line_number() - 1), [&] {
      RequireUtf8(line);
      return Json{{"text", line}};
    });
  }
}

bool AllUtf8(const Json& value) {
  return value.is_string() ? IsUtf8(value.get_ref<const std::string&>())
                           : !value.is_structured() || std::ranges::all_of(value, AllUtf8);
}

void ReadArrowRows(const NamedPath& file, const RowSink& sink) {
  static const auto kRead = [] {
    const fs::path path = SiblingProgram("muster-trainer").replace_filename("muster-arrow.so");
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (module == nullptr)
      FailInvalid("can't read Parquet without {} ({}); build or install it", path.string(),
                  dlerror());
    return reinterpret_cast<decltype(&MusterReadArrow)>(dlsym(module, "MusterReadArrow"));
  }();
  int64_t number = 0;
  std::string error;
  kRead(
      file.path.c_str(), {kMaxRowBytes, kMaxJsonDepth},
      [&](Json row) {
        sink.Try(std::format("{}: row {}", file.name, ++number), [&] {
          if (!AllUtf8(row)) FailInvalid("a column's text is not UTF-8");
          return std::move(row);
        });
      },
      error);
  if (!error.empty()) FailInvalid("{}: row {}: {}", file.name, number + 1, Printable(error));
}

bool LooksLikeJson(std::string_view start) {
  std::string squeezed(Trim(start).substr(0, 200));
  std::erase_if(squeezed,
                [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; });
  return squeezed.starts_with("{\"") || squeezed.starts_with("[{\"") ||
         squeezed.starts_with("[[\"");
}

void RefuseOtherFormats(const NamedPath& file, std::string_view start) {
  using namespace std::string_view_literals;
  for (const auto& [magic, advice] :
       {std::pair{"PK\x03\x04"sv,
                  "is a zip archive or a spreadsheet; unpack it, or save it as CSV"},
        std::pair{"\xd0\xcf\x11\xe0"sv, "is a spreadsheet; save it as CSV"},
        std::pair{"BZh91AY"sv, "is compressed with bzip2; use gzip or zstd"},
        std::pair{"\3757zXZ"sv, "is compressed with xz; use gzip or zstd"},
        std::pair{"version https://git-lfs"sv, "is only a Git LFS pointer; run `git lfs pull`"}}) {
    if (start.starts_with(magic)) FailInvalid("{} {}", file.name, advice);
  }
  if (start.size() > 262 && start.substr(257, 5) == "ustar" && start[99] == '\0')
    FailInvalid("{} is a tar archive; unpack it", file.name);
}

}  // namespace

void RowSink::Try(const std::string& where, const std::function<Json()>& make) const {
  Json row;
  try {
    row = make();
  } catch (const Error& error) {
    refuse(error.what(), where);
    return;
  }
  take(row, where);
}

std::vector<DataSource> SourcesOf(std::span<const NamedPath> files) {
  std::vector<DataSource> sources;
  for (size_t first = 0, end = 0; first < files.size(); first = end) {
    for (end = first + 1; end < files.size() && files[end].aligned;) ++end;
    if (end == first + 1) sources.push_back({files[first]});
    for (size_t i = first + 1; i < end; ++i)
      sources.push_back({files[first], files[i], DistinctPart(files[i].name, files[first].name),
                         end > first + 2});
  }
  return sources;
}

void ReadRows(const DataSource& source, const RowOptions& options, const RowSink& sink) {
  const NamedPath& file = source.file;
  const std::string start(ByteSource::Open(file)->Next());
  RefuseOtherFormats(file, start);
  const std::string extension = FormatExtension(file.name);
  if (source.targets) {
    ReadAlignedRows(source, *source.targets, options, sink);
  } else if (IsArrowOrParquet(start) || extension == ".parquet") {
    ReadArrowRows(file, sink);
  } else if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson" ||
             LooksLikeJson(TextReader(file, options.encoding).Peek())) {
    ReadJsonRows(file, options, sink);
  } else if (!ReadTableRows(file, options, sink)) {
    ReadPlainRows(file, options, sink);
  }
}

}  // namespace muster

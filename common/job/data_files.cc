#include "common/job/data_files.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/file_search.h"
#include "common/job/sources.h"

namespace muster {
namespace {

bool HoldsData(const std::string& path) {
  static const std::set<std::string> kFormats = {".arrow",  ".csv",     ".json", ".jsonl",
                                                 ".ndjson", ".parquet", ".tsv",  ".txt"};
  static const std::set<std::string> kNotes = {
      "changelog", "dataset_dict", "dataset_info", "dataset_infos", "licence",
      "license",   "metadata",     "notice",       "readme",        "state"};
  const std::string name = Lower(fs::path(path).filename().string());
  return kFormats.contains(FormatExtension(name)) &&
         !kNotes.contains(name.substr(0, name.find('.'))) &&
         ("/" + path).find("/.") == std::string::npos;
}

// Empty if no word of the path names one.
std::string SplitIn(const std::string& path) {
  std::string words = Lower(path);
  std::ranges::replace_if(words, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  for (const std::string& word : Split(words, " ")) {
    if (word == "train" || word == "training") return "train";
    if (word == "validation" || word == "valid" || word == "val" || word == "dev")
      return "validation";
    if (word == "test" || word == "testing" || word == "eval") return "test";
  }
  return "";
}

}  // namespace

std::string FormatExtension(std::string_view name) {
  const fs::path path = Lower(name);
  const std::string last = path.extension();
  return last == ".gz" || last == ".zst" || last == ".zstd" ? path.stem().extension().string()
                                                            : last;
}

std::vector<std::string> ChooseDataFiles(std::vector<std::string> names, std::string_view split,
                                         const std::string& folder) {
  const auto keep_if_any = [&](const auto& wanted) {
    const bool any = std::ranges::any_of(names, wanted);
    if (any) std::erase_if(names, std::not_fn(wanted));
    return any;
  };
  if (!keep_if_any(HoldsData)) {
    FailInvalid(
        "{} has no Parquet, Arrow, JSON, CSV, TSV or .txt files; name the files with a glob",
        folder);
  }
  keep_if_any([](const std::string& name) { return FormatExtension(name) != ".txt"; });
  if (!keep_if_any([&](const std::string& name) { return SplitIn(name) == split; })) {
    std::set<std::string> splits;
    for (const std::string& name : names) splits.insert(SplitIn(name));
    if (splits.size() > 1 &&
        !keep_if_any([](const std::string& name) { return SplitIn(name).empty(); }))
      FailInvalid("{} has files of other splits, but none for {}; name the files with a glob",
                  folder, split);
  }
  std::ranges::sort(names);
  return names;
}

std::vector<NamedPath> ExpandPaths(
    std::span<const std::string> paths,
    const std::function<std::vector<NamedPath>(const std::string&)>& match) {
  std::vector<NamedPath> files;
  for (const std::string& line : paths) {
    const std::vector<std::string> sides = Split(line, kPairArrow);
    if (sides.empty() || sides.size() > 2)
      FailInvalid("{} must be a path, or SOURCE -> TARGET", Quoted(line));
    const std::vector<NamedPath> sources = match(sides[0]);
    if (sides.size() == 1) {
      RequireFewFiles(files.size() + sources.size());
      files.insert(files.end(), sources.begin(), sources.end());
      continue;
    }
    std::vector<NamedPath> targets = match(sides[1]);
    if (targets.size() > sources.size()) {  // In "news.en -> news.*" the glob matches both sides.
      std::set<std::string_view> names;
      for (const NamedPath& source : sources) names.insert(source.name);
      std::erase_if(targets, [&](const NamedPath& target) { return names.contains(target.name); });
    }
    if (sources.size() != 1 && sources.size() != targets.size()) {
      FailInvalid("{} has {} and {}; give one source, or one for each target", Quoted(line),
                  Count(std::ssize(sources), "source file"),
                  Count(std::ssize(targets), "target file"));
    }
    RequireFewFiles(files.size() + sources.size() + targets.size());
    for (size_t i = 0; i < targets.size(); ++i) {
      if (i < sources.size()) files.push_back(sources[i]);
      files.emplace_back(targets[i]).aligned = true;
    }
  }
  if (files.empty()) FailInvalid("it names no file");
  return files;
}

}  // namespace muster

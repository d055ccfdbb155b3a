#include "common/job/data_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/file_search.h"
#include "common/job/sources.h"

namespace muster {
namespace {

bool HoldsData(const std::string& path) {
  static const std::set<std::string> kFormats = {".arrow",   ".csv", ".json", ".jsonl", ".ndjson",
                                                 ".parquet", ".tsv", ".txt",  ".tmx",   ".xlsx"};
  static const std::set<std::string> kNotes = {
      "changelog", "dataset_dict", "dataset_info", "dataset_infos", "licence",
      "license",   "metadata",     "notice",       "readme",        "state"};
  const std::string name = Lower(fs::path(path).filename().string());
  return kFormats.contains(FormatExtension(name)) &&
         !kNotes.contains(name.substr(0, name.find('.'))) &&
         !name.starts_with("~$") &&  // Excel's lock on a workbook that is open.
         ("/" + path).find("/.") == std::string::npos;
}

// save_to_disk lists its files, and `map` leaves others beside them.
void DropUnlistedFiles(const DataFolder& folder, std::vector<std::string>& names) {
  std::map<fs::path, std::set<std::string>> listed;
  for (const std::string& file : folder.files) {
    const fs::path path = file;
    const auto is_beside = [&](const fs::path& name) {
      return name.extension() == ".arrow" && name.parent_path() == path.parent_path();
    };
    if (path.filename() != "state.json" || std::ranges::none_of(names, is_beside)) continue;
    const Json state = ParseJson(folder.read(file), file);
    for (const Json& entry : state.contains("_data_files") ? state["_data_files"] : Json()) {
      if (entry.contains("filename") && entry["filename"].is_string())
        listed[path.parent_path()].insert(entry["filename"].get<std::string>());
    }
  }
  std::erase_if(names, [&](const fs::path& name) {
    const auto found = listed.find(name.parent_path());
    return found != listed.end() && !found->second.contains(name.filename());
  });
}

std::vector<std::string> ChooseByName(std::vector<std::string> names, const std::string& split,
                                      const std::string& folder) {
  const auto keep_if_any = [&](const auto& wanted) {
    const bool any = std::ranges::any_of(names, wanted);
    if (any) std::erase_if(names, std::not_fn(wanted));
    return any;
  };
  if (!keep_if_any(HoldsData)) {
    FailInvalid(
        "{} has no Parquet, Arrow, JSON, CSV, TSV, Excel, TMX or .txt files; name the files with a "
        "glob",
        folder);
  }
  keep_if_any([](const std::string& name) { return FormatExtension(name) != ".txt"; });
  if (!keep_if_any([&](const std::string& name) {
        return SplitIn(split) == split ? SplitIn(name) == split : name.find(split) != name.npos;
      })) {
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

// `line` is a pattern, or "SOURCES -> TARGETS".
void ExpandPath(const std::string& line,
                const std::function<std::vector<NamedPath>(const std::string&)>& match,
                std::vector<NamedPath>& files) {
  const std::vector<std::string> sides = Split(line, kPairArrow);
  if (sides.empty() || sides.size() > 2)
    FailInvalid("{} must be a path, or SOURCE -> TARGET", Quoted(line));
  const std::vector<NamedPath> sources = match(sides[0]);
  if (sides.size() == 1) {
    RequireFewFiles(files.size() + sources.size());
    files.insert(files.end(), sources.begin(), sources.end());
    return;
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

}  // namespace

std::string FormatExtension(std::string_view name) {
  static const std::set<std::string> kCompressed = {".bz2", ".gz", ".lz4", ".xz", ".zst", ".zstd"};
  const fs::path path = Lower(name);
  return (kCompressed.contains(path.extension()) ? path.stem() : path).extension();
}

std::vector<std::string> ChooseDataFiles(const DataFolder& folder, std::string subfolder,
                                         const WantedSplit& wanted) {
  const bool has_card = std::ranges::count(folder.files, "README.md") > 0;
  const DataCard card(has_card ? folder.read("README.md") : "", folder.address);
  if (subfolder.empty() && !card.empty()) {
    if (auto listed = card.Choose(folder.files, wanted, subfolder)) return *listed;
  } else if (subfolder.empty() && !wanted.config.empty() && wanted.config != "default") {
    FailInvalid("{} has no card that lists configs; remove the config {}, and name the files",
                folder.address, Quoted(wanted.config));
  }
  std::vector<std::string> names;
  for (const std::string& file : folder.files) {
    if (file.starts_with(subfolder) && !card.KeepsOutOf(wanted.split, file)) names.push_back(file);
  }
  DropUnlistedFiles(folder, names);
  for (std::string& name : names) name.erase(0, subfolder.size());
  names = ChooseByName(std::move(names), wanted.split, folder.address);
  for (std::string& name : names) name.insert(0, subfolder);
  folder.check_guess(names);
  return names;
}

std::vector<NamedPath> ExpandCorpora(const DataSettings& data, Part part, Corpus::Origin origin,
                                     const FileMatcher& match) {
  std::vector<NamedPath> files;
  const std::vector<Corpus>& corpora = data.parts[part].corpora;
  for (int place = 0; place < std::ssize(corpora); ++place) {
    const Corpus& corpus = corpora[place];
    if (corpus.origin != origin) continue;
    const WantedSplit wanted{corpus.split.empty() ? NameOf(part) : corpus.split, corpus.config};
    const size_t first = files.size();
    ExpandPath(corpus.path, [&](const std::string& each) { return match(each, wanted); }, files);
    for (size_t i = first; i < files.size(); ++i) files[i].corpus = place;
  }
  return files;
}

}  // namespace muster

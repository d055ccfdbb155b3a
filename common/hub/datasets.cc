#include "common/hub/datasets.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/hub/repository.h"
#include "common/job/data_files.h"
#include "common/job/file_search.h"

namespace muster {
namespace {

std::string SomeOf(std::vector<std::string> names) {
  if (names.size() > 12) {
    names.resize(12);
    names.emplace_back("…");
  }
  return Printable(Join(names));
}

// A repository often holds several versions of its data, which must not be read as one.
void RequireOneSet(const std::vector<std::string>& files, const std::string& address) {
  std::set<std::string> sets;
  for (std::string name : files) {
    name = name.substr(0, name.find("-of-"));
    std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
    sets.insert(name);
  }
  if (sets.size() == 1) return;
  FailInvalid("{} holds several sets of files ({}); add a file's name or a glob to the address",
              address, SomeOf(files));
}

std::vector<std::string> Matching(const std::vector<std::string>& all, const std::string& path,
                                  std::string_view split, const std::string& address) {
  if (std::ranges::count(all, path) > 0) return {path};
  const std::string folder = path.empty() ? "" : path + "/";
  std::vector<std::string> matches;
  for (const std::string& file : all) {
    if (file.starts_with(folder)) matches.push_back(file.substr(folder.size()));
  }
  if (!matches.empty()) {
    matches = ChooseDataFiles(matches, split, address);
    for (std::string& file : matches) file.insert(0, folder);
    RequireOneSet(matches, address);
    return matches;
  }
  // As in huggingface_hub, only ** crosses folders, and it may stand for none.
  const bool deep = path.find("**/") != path.npos;
  const std::string pattern = deep ? std::string(path).replace(path.find("**/"), 3, "*") : path;
  for (const std::string& file : all) {
    if (fnmatch(pattern.c_str(), file.c_str(), FNM_PERIOD | (deep ? 0 : FNM_PATHNAME)) == 0)
      matches.push_back(file);
  }
  if (matches.empty()) FailInvalid("no file matches {}; the data set has {}", address, SomeOf(all));
  std::ranges::sort(matches);
  return matches;
}

std::vector<NamedPath> FetchPattern(const std::string& address, const std::string& split,
                                    const HubOptions& options) {
  const HubPath wanted = ParseHubPath(address);
  RequireShortGlob(wanted.path);
  HubRepository repository(HubRepository::Kind::kDataset, wanted.repository, wanted.revision,
                           options);
  const auto named = [&](const std::string& commit, const std::string& file,
                         const std::optional<fs::path>& path) {
    if (!path) FailInvalid("{} has no file {}", address, Quoted(file));
    return NamedPath{
        Printable(std::format("hf://datasets/{}@{}/{}", wanted.repository, commit, file)), *path};
  };
  // The cache alone can't say whether it holds all that a pattern matches, so that is noted down.
  Sha256 key;
  key.Update(address + "\n" + split);
  const fs::path note = repository.folder() / ".muster" / key.Finish();
  return repository.PreferHub(
      [&] {
        const std::vector<std::string> lines = Split(ReadFile(note), "\n");
        std::vector<NamedPath> files;
        for (size_t i = 1; i < lines.size(); ++i) {
          const fs::path path = repository.folder() / "snapshots" / lines[0] / lines[i];
          files.push_back(
              named(lines[0], lines[i], fs::exists(path) ? std::optional(path) : std::nullopt));
        }
        return files;
      },
      [&] {
        const std::vector<std::string> names =
            Matching(repository.List(), wanted.path, split, address);
        std::vector<NamedPath> files;
        files.reserve(names.size());
        for (const std::string& name : names)
          files.push_back(
              named(repository.commit(), name, repository.Fetch(name, /*required=*/true)));
        MakeFolder(note.parent_path());
        WriteFileAtomically(note, repository.commit() + "\n" + Join(names, "\n"));
        return files;
      });
}

}  // namespace

std::vector<NamedPath> FetchHubData(const DataSettings& data, Part part,
                                    const HubOptions& options) {
  return ExpandPaths(data.parts[part].paths, [&](const std::string& address) {
    return FetchPattern(address, NameOf(part), options);
  });
}

}  // namespace muster

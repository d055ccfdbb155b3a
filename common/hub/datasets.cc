#include "common/hub/datasets.h"

#include <algorithm>
#include <regex>
#include <set>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/hub/repository.h"
#include "common/job/data_files.h"
#include "common/job/file_search.h"

namespace muster {
namespace {

// A repository often holds several versions of its data, which must not be read as one.
void RequireOneSet(const std::vector<std::string>& files, const std::string& address) {
  std::set<std::string> sets;
  // Shards differ in a number, and so do versions, but theirs comes after a word that says so.
  static const std::regex kNumber(R"(((?:^|[^a-z])(?:v|ver|version)[-_]?[0-9][0-9._]*)|[0-9]+)",
                                  std::regex::icase);
  for (const std::string& name : files)
    sets.insert(std::regex_replace(name.substr(0, std::min<size_t>(name.find("-of-"), 1000)),
                                   kNumber, "$1"));
  if (sets.size() == 1) return;
  FailInvalid("{} holds several sets of files ({}); add a file's name or a glob to the address",
              address, SomeOf(files));
}

std::vector<std::string> Matching(const DataFolder& all, const std::string& path,
                                  const WantedSplit& split) {
  if (std::ranges::count(all.files, path) > 0) return {path};
  const std::string folder = path.empty() ? "" : path + "/";
  if (std::ranges::any_of(all.files, [&](const auto& file) { return file.starts_with(folder); }))
    return ChooseDataFiles(all, folder, split);
  std::vector<std::string> matches;
  std::ranges::copy_if(all.files, std::back_inserter(matches),
                       [&](const std::string& file) { return MatchesGlob(path, file); });
  if (matches.empty())
    FailInvalid("no file matches {}; the data set has {}", all.address, SomeOf(all.files));
  std::ranges::sort(matches);
  return matches;
}

std::vector<NamedPath> FetchPattern(const std::string& address, const WantedSplit& split,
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
  key.Update(Json::array({address, split.split, split.config}).dump());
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
        const DataFolder folder{
            address, repository.List(),
            [&](const std::string& name) {
              return ReadFile(named("", name, repository.Fetch(name, /*required=*/true)).path);
            },
            [&](const std::vector<std::string>& guessed) { RequireOneSet(guessed, address); }};
        const std::vector<std::string> names = Matching(folder, wanted.path, split);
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
  return ExpandCorpora(data, part, Corpus::Origin::kHub,
                       [&](const std::string& address, const WantedSplit& split) {
                         return FetchPattern(address, split, options);
                       });
}

}  // namespace muster

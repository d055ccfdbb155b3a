#include "common/job/local_inputs.h"

#include <algorithm>
#include <regex>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/data_files.h"
#include "common/job/file_search.h"
#include "common/models/model_files.h"

namespace muster {
namespace {

fs::path Resolve(const std::string& path, const fs::path& base) {
  if (const auto home = GetEnv("HOME"); home && path.starts_with("~/"))
    return *home + path.substr(1);
  return base / path;
}

std::vector<fs::path> Glob(const std::string& pattern, const fs::path& base, FileSearch& search) {
  // Only the pattern is a glob: the job file's own folder may have brackets in its name.
  static const std::regex kSpecial(R"([*?\[\\{])");
  return search.Glob(Resolve(pattern, std::regex_replace(base.string(), kSpecial, R"(\$&)")));
}

std::vector<NamedPath> FindModelFiles(const ModelSettings& model, const fs::path& base) {
  if (model.from.empty() || model.from_job) return {};
  const fs::path folder = Resolve(model.from, base);
  if (std::error_code error; fs::is_directory(folder, error))
    return ModelFilesIn(folder, !model.random_init);
  if (IsHubName(model.from)) return {};
  FailInvalid("{} is not a folder (looked at {}), nor a Hub name such as google/mt5-small",
              Quoted(model.from), folder.string());
}

std::vector<fs::path> FilesInFolder(const fs::path& folder, const WantedSplit& split,
                                    FileSearch& search) {
  const DataFolder contents{folder.string(), search.Walk(folder),
                            [&](const std::string& name) { return ReadFile(folder / name); }};
  std::vector<fs::path> paths;
  for (const std::string& name : ChooseDataFiles(contents, "", split))
    paths.push_back(folder / name);
  return paths;
}

std::vector<NamedPath> MatchingFiles(const std::string& pattern, const fs::path& base,
                                     const WantedSplit& split, FileSearch& search) {
  if (pattern.find("://") != pattern.npos) {
    FailInvalid("{} is neither a local path nor hf://datasets/OWNER/NAME; download it first",
                Quoted(pattern));
  }
  const fs::path path = Resolve(pattern, base);
  std::vector<fs::path> paths;
  std::error_code error;
  if (fs::is_directory(path, error)) {
    paths = FilesInFolder(path, split, search);
  } else {
    paths = fs::exists(path, error) ? std::vector{path} : Glob(pattern, base, search);
  }
  std::erase_if(paths, [](const fs::path& found) { return !fs::is_regular_file(found); });
  if (paths.empty()) {
    FailInvalid(
        "no file matches {} (looked at {}){}", Quoted(pattern), fs::absolute(path).string(),
        pattern.find("->") == std::string::npos ? "" : "; an arrow needs a space on each side");
  }
  std::ranges::sort(paths);
  std::vector<NamedPath> files;
  for (const fs::path& found : paths) {
    const fs::path shown =
        fs::path(pattern).is_absolute() ? found : found.lexically_proximate(base);
    files.push_back({Printable(shown.string()), found});
  }
  return files;
}

}  // namespace

std::vector<NamedPath> FindLocalData(const JobFile& job, Part part) {
  try {
    FileSearch search;
    return ExpandCorpora(job.settings.data, part, Corpus::Origin::kLocal,
                         [&](const std::string& pattern, const WantedSplit& split) {
                           return MatchingFiles(pattern, job.path.parent_path(), split, search);
                         });
  } catch (const std::runtime_error& error) {
    const std::string key = "data." + NameOf(part);
    FailInvalid("{}: {}: {}", job.Where(key), key, error.what());
  }
}

LocalInputs FindLocalInputs(const JobFile& job) {
  LocalInputs inputs;
  if (job.settings.IsCommand()) {
    try {
      inputs.folder =
          ListWorkingFolder(fs::absolute(Resolve(job.settings.folder, job.path.parent_path())));
    } catch (const std::runtime_error& error) {
      FailInvalid("{}: folder: {}", job.Where("folder"), error.what());
    }
    return inputs;
  }
  try {
    inputs.model = FindModelFiles(job.settings.model, job.path.parent_path());
    if (const fs::path card =
            inputs.model.empty() ? "" : inputs.model[0].path.parent_path() / "README.md";
        fs::is_regular_file(card))
      inputs.model_license = LicenseIn(ReadFile(card));
  } catch (const std::runtime_error& error) {
    FailInvalid("{}: model.from: {}", job.Where("model.from"), error.what());
  }
  for (const Part part : kParts) inputs.data[part] = FindLocalData(job, part);
  if (const std::string& given = job.settings.scores.sentencepiece; !given.empty()) {
    const fs::path path = Resolve(given, job.path.parent_path());
    if (std::error_code error; !fs::is_regular_file(path, error))
      FailInvalid("{}: scores.sentencepiece: there is no file {}",
                  job.Where("scores.sentencepiece"), Quoted(path.string()));
    inputs.score_tokenizer = {Printable(path.filename().string()), path};
  }
  return inputs;
}

std::vector<NamedPath> ModelFilesIn(const fs::path& folder, bool with_weights) {
  return SelectModelFiles(folder.string(), with_weights, [&](const std::string& name) {
    return fs::is_regular_file(folder / name) ? std::optional(folder / name) : std::nullopt;
  });
}

bool IsHubName(std::string_view name) {
  static const std::regex kName(R"((\w[\w.-]*/)?\w[\w.-]*)");
  return name.size() <= 200 && name.find("..") == name.npos && name.find("--") == name.npos &&
         std::regex_match(name.begin(), name.end(), kName);
}

}  // namespace muster

#include "common/hub/hub.h"

#include <thread>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/waiting.h"
#include "common/cli/progress_line.h"
#include "common/hub/datasets.h"
#include "common/hub/repository.h"
#include "common/models/families.h"
#include "common/models/model_files.h"
#include "common/models/modules.h"
#include "common/os/contents.h"

namespace muster {
namespace {

fs::path HubHome() {
  if (const auto home = GetEnv("HF_HOME")) return *home;
  return UserFolder("XDG_CACHE_HOME", ".cache") / "huggingface";
}

Json ConfigAt(const fs::path& path) { return ReadJsonObject({"config.json", path}); }

HubModel FetchRepository(const ModelSettings& model, const HubOptions& options) {
  HubRepository repository(HubRepository::Kind::kModel, model.from, model.revision, options);
  const auto select = [&](const ModelFileLookup& lookup) {
    std::vector<NamedPath> files = SelectModelFiles(model.from, !model.random_init, lookup);
    if (const auto card = lookup("README.md")) files.push_back({"README.md", *card});
    return files;
  };
  HubModel fetched;
  fetched.files = repository.PreferHub(
      [&] { return select([&](const std::string& name) { return repository.Cached(name); }); },
      [&] {
        return select([&](const std::string& name) {
          auto path = repository.Fetch(name, /*required=*/false);
          // With neither file, the Hub's own words for the first say best what is wrong.
          if (!path && name == kAdapterConfigFile)
            repository.Fetch("config.json", /*required=*/true);
          if (path && name == "config.json") {
            options.check_config(*path);
            RequireKnownFamily(ConfigAt(*path));
          }
          return path;
        });
      });
  fetched.commit = repository.commit();
  if (fetched.files.back().name == "README.md") {
    fetched.license = LicenseIn(ReadFile(fetched.files.back().path));
    fetched.files.pop_back();
  }
  return fetched;
}

// Nothing unless the files are an adapter's alone.
std::optional<ModelSettings> BaseOf(const ModelSettings& model, std::span<const NamedPath> files) {
  const auto path = FindNamed(files, kAdapterConfigFile);
  if (!path || FindNamed(files, "config.json")) return std::nullopt;
  const ConfigReader config(ReadJsonObject({kAdapterConfigFile, *path}), kAdapterConfigFile);
  return ModelSettings{.from = config.Text("base_model_name_or_path", ""),
                       .revision = config.Text("revision", "main"),
                       .random_init = model.random_init};
}

void AddBaseFiles(const std::string& base_name, std::span<const NamedPath> base,
                  std::vector<NamedPath>& files) {
  if (!FindNamed(base, "config.json"))
    FailInvalid("{}: its base, {}, is itself an adapter; merge that one first", kAdapterConfigFile,
                Quoted(base_name));
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const NamedPath& file : files) names.push_back(file.name);
  std::ranges::copy_if(base, std::back_inserter(files),
                       [&](const NamedPath& file) { return IsNeededFromBase(file.name, names); });
}

HubModel FetchBase(const ModelSettings& base, const HubOptions& options) {
  try {
    if (IsHubName(base.from)) return FetchRepository(base, options);
  } catch (const Error& error) {
    Fail(error.kind(),
         "the adapter's base: {}. If it is a folder, set base_model_name_or_path in {} to its path",
         error.what(), kAdapterConfigFile);
  }
  FailInvalid(
      "{}: its base, {}, is neither a folder here nor a Hub name; set base_model_name_or_path to "
      "one",
      kAdapterConfigFile, Quoted(base.from));
}

HubOptions WithProgress(ProgressLine& line) {
  HubOptions options = HubOptions::FromEnvironment();
  options.progress = [&line](const std::string& text) { line.Show("fetching " + text); };
  return options;
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  HubOptions options;
  options.endpoint = GetEnv("HF_ENDPOINT").value_or("https://huggingface.co");
  while (options.endpoint.ends_with('/')) options.endpoint.pop_back();
  const auto cache = GetEnv("HF_HUB_CACHE");
  options.cache = cache ? fs::path(*cache) : HubHome() / "hub";
  options.token = HubToken();
  const std::string offline = Lower(GetEnv("HF_HUB_OFFLINE").value_or(""));
  options.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";
  return options;
}

std::string HubToken() {
  if (const auto token = GetEnv("HF_TOKEN")) return std::string(Trim(*token));
  try {
    const auto path = GetEnv("HF_TOKEN_PATH");
    return std::string(Trim(ReadFile(path ? fs::path(*path) : HubHome() / "token", 4096)));
  } catch (const Error&) {
    return "";
  }
}

HubModel FetchHubModel(const ModelSettings& model, const HubOptions& options) {
  HubModel fetched = FetchRepository(model, options);
  // An adapter from the Hub never gets to name a folder of this machine.
  if (const auto base = BaseOf(model, fetched.files))
    AddBaseFiles(base->from, FetchBase(*base, options).files, fetched.files);
  return fetched;
}

void AddAdapterBase(const ModelSettings& model, LocalInputs& inputs) {
  const auto base = BaseOf(model, inputs.model);
  if (!base) return;
  const fs::path beside = inputs.model[0].path.parent_path() / base->from;
  for (const fs::path& folder : {beside, fs::path(base->from)}) {
    if (std::error_code error; !base->from.empty() && fs::is_directory(folder, error))
      return AddBaseFiles(base->from, ModelFilesIn(folder, !model.random_init), inputs.model);
  }
  ProgressLine line;
  AddBaseFiles(base->from, FetchBase(*base, WithProgress(line)).files, inputs.model);
}

PeekedConfig PeekModelConfig(const ModelSettings& model, const LocalInputs& inputs) {
  std::optional<fs::path> path = FindNamed(inputs.model, "config.json");
  if (inputs.model.empty() && IsHubName(model.from)) {
    std::stop_source patience;
    const std::jthread timer([&](const std::stop_token& done) {
      if (SleepFor(std::chrono::seconds(10), done)) patience.request_stop();
    });
    HubOptions options = HubOptions::FromEnvironment();
    options.stop = patience.get_token();
    options.first_retry = {};
    try {
      HubRepository repository(HubRepository::Kind::kModel, model.from, model.revision, options);
      path = repository.Cached("config.json");
      if (!path && !options.offline) path = repository.Fetch("config.json", /*required=*/false);
    } catch (const Error& error) {
      return {.why_not = error.what()};
    }
  }
  return {path ? std::optional(ConfigAt(*path)) : std::nullopt};
}

std::string CheckModelConfig(const ModelSettings& model, const LocalInputs& inputs) {
  const auto [config, why_not] = PeekModelConfig(model, inputs);
  if (!config) return why_not;
  const TransformerSpec spec = ReadTransformerSpec(*config);
  if (model.lora) RequireModules(spec, model.lora->modules);
  return "";
}

std::string FetchMissingInputs(const JobSettings& settings, LocalInputs& inputs) {
  if (settings.model.from_job)
    FailInvalid("{} needs a cluster; `jobctl export` that job and name the folder",
                settings.model.from);
  ProgressLine line;
  const HubOptions options = WithProgress(line);
  for (const Part part : kParts) {
    for (const Corpus& corpus : settings.data.parts[part].corpora) {
      if (corpus.origin == Corpus::Origin::kJob)
        FailInvalid("{} needs a cluster; `jobctl export` that job, and name its predictions.jsonl",
                    corpus.path);
    }
    std::ranges::move(FetchHubData(settings.data, part, options),
                      std::back_inserter(inputs.data[part]));
  }
  AddAdapterBase(settings.model, inputs);
  if (!inputs.model.empty() || settings.model.from.empty()) return "";
  const HubModel model = FetchHubModel(settings.model, options);
  inputs.model = model.files;
  inputs.model_license = model.license;
  return model.commit;
}

}  // namespace muster

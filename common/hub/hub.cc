#include "common/hub/hub.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/cli/progress_line.h"
#include "common/hub/datasets.h"
#include "common/hub/repository.h"
#include "common/models/model_files.h"

namespace muster {
namespace {

fs::path HubHome() {
  if (const auto home = GetEnv("HF_HOME")) return *home;
  return UserFolder("XDG_CACHE_HOME", ".cache") / "huggingface";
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
  HubRepository repository(HubRepository::Kind::kModel, model.from, model.revision, options);
  const auto select = [&](const ModelFileLookup& lookup) {
    return SelectModelFiles(model.from, !model.random_init, lookup);
  };
  HubModel fetched;
  fetched.files = repository.PreferHub(
      [&] { return select([&](const std::string& name) { return repository.Cached(name); }); },
      [&] {
        return select([&](const std::string& name) {
          const auto path = repository.Fetch(name, /*required=*/name == "config.json");
          if (path && name == "config.json") options.check_config(*path);
          return path;
        });
      });
  fetched.commit = repository.commit();
  return fetched;
}

std::string FetchMissingInputs(const JobSettings& settings, LocalInputs& inputs) {
  if (settings.model.from_job)
    FailInvalid("{} needs a cluster; `jobctl export` that job and name the folder",
                settings.model.from);
  ProgressLine line;
  HubOptions options = HubOptions::FromEnvironment();
  options.progress = [&](const std::string& text) { line.Show("fetching " + text); };
  for (const Part part : kParts) {
    if (settings.data.parts[part].OnHub())
      inputs.data[part] = FetchHubData(settings.data, part, options);
  }
  if (!inputs.model.empty() || settings.model.from.empty()) return "";
  const HubModel model = FetchHubModel(settings.model, options);
  inputs.model = model.files;
  return model.commit;
}

}  // namespace muster

// Models from the Hugging Face Hub, kept in the cache that huggingface_hub also uses.
#pragma once

#include <chrono>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/job/local_inputs.h"

namespace muster {

struct HubOptions {
  std::string endpoint;
  fs::path cache;
  std::string token;
  bool offline = false;
  // Doubles after each failure. Five in a row that bring no new bytes are final.
  std::chrono::milliseconds first_retry{500};
  std::function<void(const std::string&)> progress = [](const std::string&) {};
  // Shown a model's config.json before its weights are downloaded. May throw kInvalid.
  std::function<void(const fs::path&)> check_config = [](const fs::path&) {};
  std::stop_token stop;
  // For advice in errors: what to do once the cause is mended, and which machine has `cache`.
  std::string try_again = "try again";
  std::string machine = "this machine";

  // From HF_ENDPOINT, HF_HUB_CACHE, HF_HOME, HF_HUB_OFFLINE and HubToken().
  static HubOptions FromEnvironment();
};

// HF_TOKEN, or the token that `hf auth login` saved, or empty.
std::string HubToken();

struct HubModel {
  std::string commit;
  std::vector<NamedPath> files;
  std::string license;
};

// Downloads what the cache lacks, all from one commit. Uses the cache alone if the Hub is out of
// reach or the model is gated. Waits out a rate limit. Throws kInvalid if the Hub refuses, and
// kUnreachable if it can't be had.
HubModel FetchHubModel(const ModelSettings& model, const HubOptions& options);

// Gives a local LoRA adapter the files of its base, from a folder or from the Hub. It leaves any
// other model as it is.
void AddAdapterBase(const ModelSettings& model, LocalInputs& inputs);

struct PeekedConfig {
  std::optional<Json> config;
  std::string why_not;  // If the Hub was asked in vain.
};
// The config.json of a local model, or of one on the Hub, which gets ten seconds.
PeekedConfig PeekModelConfig(const ModelSettings& model, const LocalInputs& inputs);

// Throws kInvalid unless Muster can train the model, by its config alone. If the Hub doesn't give
// that within seconds, it returns why not.
std::string CheckModelConfig(const ModelSettings& model, const LocalInputs& inputs);

// For a program with no cluster: fills in what is on the Hub, with progress on stderr. Returns the
// model's commit, if it came from there.
std::string FetchMissingInputs(const JobSettings& settings, LocalInputs& inputs);

}  // namespace muster

// Which files of a model's folder or Hub repository a job needs.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/os/files.h"

namespace muster {

// PEFT's names.
inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr const char* kAdapterPrefix = "base_model.model.";

// Gives the local path of one of the model's files, or nothing if the model has no such file.
using ModelFileLookup = std::function<std::optional<fs::path>(const std::string& name)>;

// The config, the tokenizer and, if wanted, one set of weights: safetensors before pickles. Of a
// LoRA adapter it gives what that has, without its base. Throws kInvalid, naming `model`, if
// something essential is missing.
std::vector<NamedPath> SelectModelFiles(const std::string& model, bool with_weights,
                                        const ModelFileLookup& lookup);

// Whether an adapter that has files of these names needs that one of its base's.
bool IsNeededFromBase(const std::string& name, std::span<const std::string> own_names);

// The licence in the header of a model's README.md. Empty if it names none.
std::string LicenseIn(std::string_view model_card);

// The files that a checkpoint's job changed, from its index. An empty one was removed.
FileContents ChangedFilesOf(const Json& index);

// True for weights and their shard indexes.
bool IsWeightsFile(std::string_view name);
bool IsTokenizerFile(std::string_view name);
// True for the files that an export takes from the model, unless the job has changed them.
inline bool IsExportedUnchanged(std::string_view name) {
  return name != "config.json" && name != kAdapterConfigFile && !IsWeightsFile(name);
}

}  // namespace muster

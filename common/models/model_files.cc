#include "common/models/model_files.h"

#include <absl/strings/escaping.h>

#include <set>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/os/contents.h"

namespace muster {
namespace {

std::set<std::string> ShardNames(const NamedPath& index) {
  const Json map = ReadJsonObject(index).value("weight_map", Json());
  std::set<std::string> names;
  for (const Json& name : map) {
    if (!name.is_string() || !IsPlainFileName(name.get<std::string>()) ||
        !IsWeightsFile(name.get<std::string>())) {
      FailInvalid("{}: {} is not the name of a weights file beside it", index.name,
                  Quoted(name.dump()));
    }
    names.insert(name.get<std::string>());
  }
  if (names.empty()) FailInvalid("{}: has no weight_map; save the model again", index.name);
  return names;
}

}  // namespace

std::vector<NamedPath> SelectModelFiles(const std::string& model, bool with_weights,
                                        const ModelFileLookup& lookup) {
  std::vector<NamedPath> files;
  const auto take = [&](const std::string& name) {
    const auto path = lookup(name);
    if (path) files.push_back({name, *path});
    return path.has_value();
  };
  if (!take("config.json")) {
    if (take(kAdapterConfigFile))
      FailInvalid("{} is only an adapter; name the model that it was merged into", model);
    FailInvalid("{} has no config.json; name a model in Transformers' format", model);
  }
  for (const char* name : {"tokenizer.json", "spiece.model", "tokenizer.model"}) take(name);
  if (files.size() == 1) {
    FailInvalid(
        "{} has no tokenizer.json, spiece.model or tokenizer.model; save its tokenizer there",
        model);
  }
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                           "chat_template.jinja", "generation_config.json"}) {
    take(name);
  }
  if (!with_weights) return files;
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    if (take(name)) return files;
    if (!take(name + ".index.json")) continue;
    for (const std::string& shard : ShardNames(files.back())) {
      if (!take(shard))
        FailInvalid("{} lacks {}, which its index lists; copy it there", model, shard);
    }
    return files;
  }
  FailInvalid(
      "{} has neither model.safetensors nor pytorch_model.bin; add the weights, or set "
      "model.init: random",
      model);
}

FileContents ChangedFilesOf(const Json& index) {
  FileContents files;
  const Json encoded = index.value("files", Json::object());
  for (const auto& [name, text] : encoded.items()) {
    if (!absl::Base64Unescape(text.get<std::string>(), &files[name]))
      Fail(ErrorKind::kDamaged, "the checkpoint's copy of {} can't be read; choose another step",
           Quoted(name));
  }
  return files;
}

bool IsWeightsFile(std::string_view name) {
  return name.ends_with(".safetensors") || name.ends_with(".bin") || name.ends_with(".index.json");
}

}  // namespace muster

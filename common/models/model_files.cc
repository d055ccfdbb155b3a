#include "common/models/model_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/os/contents.h"

namespace muster {
namespace {

// Any of the first can hold a tokenizer's pieces. The second hold them only where no tokenizer.json
// does, or with one of those.
constexpr std::array kPieceFiles = {"tokenizer.json", "spiece.model", "tokenizer.model",
                                    "sentencepiece.bpe.model"};
constexpr std::array kOlderPieceFiles = {"vocab.json", "merges.txt", "source.spm", "target.spm"};
constexpr std::array kTokenizerSettingFiles = {"tokenizer_config.json", "special_tokens_map.json",
                                               "added_tokens.json", "chat_template.jinja"};

bool HoldsPieces(std::string_view name) {
  return std::ranges::count(kPieceFiles, name) + std::ranges::count(kOlderPieceFiles, name) > 0;
}

// ByT5's tokenizer is all in its class.
bool ReadsBytes(std::span<const NamedPath> files) {
  return std::ranges::any_of(files, [](const NamedPath& file) {
    return (file.name == "config.json" || file.name == "tokenizer_config.json") &&
           ReadJsonObject(file).value("tokenizer_class", Json()) == "ByT5Tokenizer";
  });
}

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
  const bool is_adapter = !take("config.json");
  if (is_adapter && !take(kAdapterConfigFile))
    FailInvalid("{} has no config.json; name a model in Transformers' format", model);
  for (const char* name : kPieceFiles) take(name);
  if (!FindNamed(files, "tokenizer.json") && !FindNamed(files, "spiece.model") &&
      !FindNamed(files, "tokenizer.model")) {
    for (const char* name : kOlderPieceFiles) take(name);
  }
  const bool has_pieces = files.size() > 1;
  for (const char* name : kTokenizerSettingFiles) take(name);
  take("generation_config.json");
  if (!is_adapter && !has_pieces && !ReadsBytes(files)) {
    FailInvalid(
        "{} has no tokenizer.json, spiece.model or tokenizer.model; save its tokenizer there",
        model);
  }
  if (!with_weights) return files;
  if (is_adapter) {
    if (take(kAdapterWeightsFile) || take("adapter_model.bin")) return files;
    FailInvalid("{} has no {}; copy it there", model, kAdapterWeightsFile);
  }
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

bool IsNeededFromBase(const std::string& name, std::span<const std::string> own_names) {
  if (name == kAdapterConfigFile || name.starts_with("adapter_model.") ||
      std::ranges::count(own_names, name) > 0)
    return false;
  return !IsTokenizerFile(name) || std::ranges::none_of(own_names, HoldsPieces);
}

std::string LicenseIn(std::string_view model_card) {
  const std::vector<std::string> lines = Split(model_card.substr(0, 100'000), "\n");
  for (size_t i = 1; i < lines.size() && lines[0] == "---" && lines[i] != "---"; ++i) {
    if (!lines[i].starts_with("license:")) continue;
    // It may be a list, in either of YAML's ways.
    std::string name = lines[i] == "license:" && i + 1 < lines.size() ? lines[i + 1].substr(1)
                                                                      : lines[i].substr(8);
    std::erase_if(
        name, [](char x) { return std::string_view(" \"'[]").find(x) != std::string_view::npos; });
    const bool is_name = std::ranges::all_of(
        name, [](char x) { return absl::ascii_isalnum(x) || x == '-' || x == '.'; });
    return is_name && name.size() <= 100 ? name : "";
  }
  return "";
}

bool IsTokenizerFile(std::string_view name) {
  return HoldsPieces(name) || std::ranges::count(kTokenizerSettingFiles, name) > 0;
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

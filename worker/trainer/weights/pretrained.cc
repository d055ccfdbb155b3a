#include "worker/trainer/weights/pretrained.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <absl/strings/strip.h>

#include "common/base/error.h"
#include "common/job/search_options.h"
#include "common/models/families.h"
#include "common/models/model_files.h"
#include "common/os/contents.h"
#include "worker/trainer/layers/lora.h"
#include "worker/trainer/weights/pytorch_file.h"
#include "worker/trainer/weights/safetensors.h"

namespace muster {
namespace {

TensorMap ReadWeights(std::span<const NamedPath> files) {
  TensorMap weights;
  for (const NamedPath& file : files) {
    if (!IsWeightsFile(file.name) || file.name.ends_with(".json")) continue;
    try {
      weights.merge(file.name.ends_with(".bin") ? ReadPytorchFile(file.path)
                                                : ReadSafetensors(file.path));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInvalid) throw;
      FailInvalid(
          "can't read {}: {}; download it again (with git, use git-lfs), or save it with "
          "save_pretrained",
          file.name, error.what());
    }
  }
  return weights;
}

TensorMap WithOwnNames(const TensorMap& stored, const TransformerSpec& spec) {
  TensorMap weights;
  for (const auto& [whole_name, tensor] : stored) {
    const std::string name(absl::StripPrefix(whole_name, kAdapterPrefix));
    const auto other = std::ranges::find_if(spec.stored_prefixes, [&](const auto& prefixes) {
      return name.starts_with(prefixes.first);
    });
    weights[other == spec.stored_prefixes.end()
                ? name
                : other->second + name.substr(other->first.size())] = tensor;
  }
  return weights;
}

// Also gives the embedding its own name: of several for one tensor, a safetensors file keeps any.
bool HoldsOneMatrix(TensorMap& weights, const VocabularySpec& vocabulary) {
  std::vector<std::string> aliases = vocabulary.embedding_aliases;
  aliases.push_back(vocabulary.head.name);
  for (const std::string& alias : aliases) {
    if (weights.contains(alias)) weights.emplace(vocabulary.embedding.name, weights[alias]);
  }
  if (!weights.contains(vocabulary.head.name)) return true;
  const at::Tensor& head = weights.at(vocabulary.head.name);
  const at::Tensor& embedding = weights.at(vocabulary.embedding.name);
  if (head.scalar_type() != embedding.scalar_type() || head.sizes() != embedding.sizes() ||
      head.dim() == 0)
    return false;
  bool equal = true;
  VisitStoredRows(head, [&](int64_t first, const at::Tensor& rows) {
    if (!equal) return;
    VisitStoredRows(embedding.narrow(0, first, rows.size(0)),
                    [&](int64_t at, const at::Tensor& own) {
                      equal &= own.equal(rows.narrow(0, at, own.size(0)));
                    });
  });
  return equal;
}

void ForEachId(Json& ids, const std::function<void(Json&)>& visit) {
  if (ids.is_number_integer() && ids >= 0) visit(ids);
  if (!ids.is_array()) return;
  for (Json& each : ids) ForEachId(each, visit);
}

void ForEachNamedId(Json& config, const std::function<void(Json&)>& visit) {
  for (const auto& [key, ids] : config.items()) {
    if (key.ends_with("_token_id") || key == "bad_words_ids" || key == "suppress_tokens")
      ForEachId(ids, visit);
  }
}

const at::Tensor& Stored(const TensorMap& weights, const std::string& name,
                         const std::vector<int64_t>& shape) {
  if (!weights.contains(name)) {
    FailInvalid(
        "the model's weights lack {}; they must be of a whole model that matches config.json",
        name);
  }
  const at::Tensor& stored = weights.at(name);
  if (!stored.is_floating_point())
    FailInvalid("{} is quantised; use the model's floating-point weights", name);
  if (stored.sizes() == shape) return stored;
  FailInvalid(
      "{} has shape {}, but config.json implies {}; use the config that came with these weights",
      name, Json(stored.sizes().vec()).dump(), Json(shape).dump());
}

}  // namespace

Pretrained::Pretrained(std::vector<NamedPath> files) : files_(std::move(files)) {
  const auto config_path = FindNamed(files_, "config.json");
  if (!config_path) FailInvalid("the model has no config.json");
  const Json whole_config = ReadJsonObject({"config.json", *config_path});
  config_ = TextModelConfig(whole_config);
  was_wrapped_ = config_ != whole_config;
  const auto generation_path = FindNamed(files_, kGenerationConfigFile);
  generation_config_ =
      generation_path ? ReadJsonObject({kGenerationConfigFile, *generation_path}) : config_;
  spec_ = ReadTransformerSpec(config_);
  weights_ = WithOwnNames(ReadWeights(files_), spec_);
  if (weights_.empty()) return;
  if (const auto path = FindNamed(files_, kAdapterConfigFile))
    adapter_.emplace(ReadJsonObject({kAdapterConfigFile, *path}), spec_, weights_);
  VocabularySpec& vocabulary = spec_.vocabulary;
  vocabulary.tied = HoldsOneMatrix(weights_, vocabulary) && vocabulary.tied_if_stored_so;
  if (vocabulary.must_be_tied && !vocabulary.tied) {
    FailInvalid("{} differs from {}, and this family ties them; choose another model",
                vocabulary.head.name, vocabulary.embedding.name);
  }
  // Transformers leaves it out of a model that was saved with no head.
  if (!vocabulary.logit_bias.empty())
    weights_.emplace(vocabulary.logit_bias, at::zeros({1, vocabulary.size}));
}

Json Pretrained::Config(at::ScalarType type) const {
  Json config = config_;
  config["tie_word_embeddings"] = spec_.vocabulary.tied;
  for (const auto& [key, value] : spec_.exported_config) config[key] = Json::parse(value);
  // Transformers 5 loads weights in the type that the config names; older ones use the second key.
  const char* type_name = type == at::kBFloat16 ? "bfloat16" : "float32";
  config["dtype"] = type_name;
  if (config.contains("torch_dtype")) config["torch_dtype"] = type_name;
  config.erase("_name_or_path");
  return config;
}

std::set<int64_t> Pretrained::NamedIds() const {
  std::set<int64_t> ids;
  for (Json config : {Config(), generation_config_})
    ForEachNamedId(config, [&](const Json& id) { ids.insert(id.get<int64_t>()); });
  return ids;
}

void Pretrained::ChangeFiles(const FileContents& files) {
  for (const auto& [name, bytes] : files) changed_files_[name] = bytes;
}

void Pretrained::ChangeVocabulary(const NewVocabulary& vocabulary) {
  const auto change = [&](const std::string& name, bool is_head) {
    weights_[name] =
        vocabulary.rows(Stored(weights_, name, {spec_.vocabulary.size, spec_.width}), is_head);
  };
  if (!weights_.empty() && vocabulary.rows) {
    change(spec_.vocabulary.embedding.name, /*is_head=*/false);
    if (!spec_.vocabulary.tied) change(spec_.vocabulary.head.name, /*is_head=*/true);
    if (const std::string& name = spec_.vocabulary.logit_bias; !name.empty())
      weights_[name] =
          vocabulary.rows(Stored(weights_, name, {1, spec_.vocabulary.size}).t(), /*is_head=*/true)
              .t()
              .contiguous();
  }
  // With the ids that the family assumes written out, since those may move too.
  for (const auto& [key, value] : spec_.exported_config) config_[key] = Json::parse(value);
  for (Json* config : {&config_, &generation_config_})
    ForEachNamedId(*config, [&](Json& id) { id = vocabulary.new_id(id.get<int64_t>()); });
  config_.update(vocabulary.config);
  config_["vocab_size"] = vocabulary.size;
  const bool tied = spec_.vocabulary.tied;
  spec_ = ReadTransformerSpec(config_);
  spec_.vocabulary.tied = tied;
  ChangeFiles(vocabulary.files);
}

void CopyWeights(const TensorMap& weights, Parameters& parameters,
                 const Parameters::Choice& which) {
  parameters.Fill(which, [&](const ParameterInfo& info, const at::Tensor& weight) {
    const at::Tensor& stored = Stored(weights, info.name, info.shape);
    if (!info.nf4 && info.held.size() > 0 && WasTrainedInNf4(weights, info)) {
      const Box rows{info.held.rows, info.Whole().columns};
      const at::Tensor wide = at::empty({rows.rows.size(), rows.columns.size()});
      CopyStored(rows.In(stored, info.Whole()), wide);
      weight.copy_(info.held.In(Nf4Matrix(wide, at::kCPU).Rows(0, wide.size(0), at::kFloat), rows));
    } else {
      CopyStored(info.held.In(stored, info.Whole()), weight);
    }
    if (std::ranges::count(parameters.infos(), AdapterName(info.name, 'A'), &ParameterInfo::name) ==
        0)
      AddStoredAdapter(weights, info, weight);
  });
}

}  // namespace muster

#include "worker/trainer/weights/pretrained.h"

#include "common/base/error.h"
#include "common/models/families.h"
#include "common/models/model_files.h"
#include "common/os/contents.h"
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
  config_ = ReadJsonObject({"config.json", *config_path});
  spec_ = ReadTransformerSpec(config_);
  if (config_.contains("quantization_config"))
    FailInvalid("config.json: the model is quantised; use its floating-point weights");
  weights_ = ReadWeights(files_);
  if (weights_.empty()) return;
  VocabularySpec& vocabulary = spec_.vocabulary;
  vocabulary.tied = HoldsOneMatrix(weights_, vocabulary) && vocabulary.tied_if_stored_so;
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

int64_t Pretrained::LastSpecialId() const {
  int64_t last = 0;
  const Json config = Config();
  for (const auto& [key, id] : config.items()) {
    if (key.ends_with("_token_id") && id.is_number_integer())
      last = std::max(last, id.get<int64_t>());
  }
  return last;
}

void Pretrained::ChangeVocabulary(const NewVocabulary& vocabulary) {
  const auto change = [&](const std::string& name, bool is_head) {
    weights_[name] =
        vocabulary.rows(Stored(weights_, name, {spec_.vocabulary.size, spec_.width}), is_head);
  };
  if (!weights_.empty() && vocabulary.rows) {
    change(spec_.vocabulary.embedding.name, /*is_head=*/false);
    if (!spec_.vocabulary.tied) change(spec_.vocabulary.head.name, /*is_head=*/true);
  }
  config_.update(vocabulary.config);
  config_["vocab_size"] = vocabulary.size;
  const bool tied = spec_.vocabulary.tied;
  spec_ = ReadTransformerSpec(config_);
  spec_.vocabulary.tied = tied;
  changed_files_ = vocabulary.files;
}

void CopyWeights(const TensorMap& weights, const Parameters& parameters,
                 const Parameters::Choice& which) {
  parameters.ForEach([&](const ParameterInfo& info, const at::Tensor& weight) {
    if (which(info))
      CopyStored(info.held.In(Stored(weights, info.name, info.shape), info.Whole()), weight);
  });
}

}  // namespace muster

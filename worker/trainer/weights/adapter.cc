#include "worker/trainer/weights/adapter.h"

#include <ATen/ops/scalar_tensor.h>

#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/models/families.h"
#include "common/models/model_files.h"
#include "common/models/modules.h"
#include "worker/trainer/layers/lora.h"

namespace muster {
namespace {

constexpr const char* kScaleName = "the adapter's scale";
constexpr const char* kNf4Suffix = " was in NF4";

void RequirePlainLora(const ConfigReader& config) {
  RequireSetting(config, "peft_type", "LORA");
  RequireSetting(config, "bias", "none");
  for (const char* key : {"use_dora", "use_qalora", "fan_in_fan_out", "lora_bias"})
    RequireSetting(config, key, false);
  for (const char* key :
       {"rank_pattern", "alpha_pattern", "modules_to_save", "layer_replication",
        "trainable_token_indices", "alora_invocation_tokens", "target_parameters"}) {
    if (config.Has(key) && !config.json()[key].empty())
      FailInvalid("{}: this version has no {}; merge the adapter with PEFT", kAdapterConfigFile,
                  key);
  }
}

}  // namespace

StoredAdapter::StoredAdapter(Json config, const TransformerSpec& spec, TensorMap& weights)
    : config_(std::move(config)) {
  const ConfigReader reader(config_, kAdapterConfigFile);
  RequirePlainLora(reader);
  rank_ = reader.Size("r", 8, 1, 1 << 16);
  scale_ = reader.Number("lora_alpha", 8, 0, 1e9) /
           (reader.Flag("use_rslora", false) ? std::sqrt(rank_) : static_cast<double>(rank_));
  std::set<std::string> unplaced;
  for (const auto& [name, tensor] : weights) {
    if (name.find(".lora_") != name.npos) unplaced.insert(name);
  }
  for (const auto& [weight, outputs, inputs, reads_memory] : MatricesOf(spec)) {
    if (HasNf4Base()) weights[weight.name + kNf4Suffix] = at::scalar_tensor(1);
    const auto fits = [&](char half, const std::vector<int64_t>& shape) {
      const auto found = weights.find(AdapterName(weight.name, half));
      return found != weights.end() && found->second.sizes() == shape &&
             found->second.is_floating_point();
    };
    if (!fits('A', {rank_, inputs.size}) || !fits('B', {outputs.size, rank_})) continue;
    for (const char half : {'A', 'B'}) unplaced.erase(AdapterName(weight.name, half));
    modules_.insert(ModuleOf(weight.name));
  }
  if (!unplaced.empty())
    FailInvalid(
        "the adapter's {} fits no matrix of its base's layers; check base_model_name_or_path, or "
        "merge it with PEFT",
        Printable(*unplaced.begin()));
  weights[kScaleName] = at::scalar_tensor(scale_, at::kDouble);
}

void StoredAdapter::Continue(LoraSettings& lora) const {
  const std::vector<std::string> modules(modules_.begin(), modules_.end());
  if (lora.modules.empty()) lora.modules = modules;
  if (lora.rank == rank_ &&
      std::abs(LoraOptions{lora.rank, lora.alpha}.scale() - scale_) <= 1e-9 * scale_ &&
      std::ranges::includes(std::set(lora.modules.begin(), lora.modules.end()), modules_))
    return;
  FailInvalid(
      "model.from is an adapter, which model.lora goes on training; set lora: {{rank: {}, alpha: "
      "{}, modules: [{}]}}, "
      "or start from the merged model",
      rank_, scale_ * static_cast<double>(rank_), Join(modules));
}

bool WasTrainedInNf4(const TensorMap& weights, const ParameterInfo& info) {
  return weights.contains(info.name + kNf4Suffix);
}

void AddStoredAdapter(const TensorMap& weights, const ParameterInfo& info, const at::Tensor& held) {
  const auto a = weights.find(AdapterName(info.name, 'A'));
  if (!weights.contains(kScaleName) || a == weights.end() || info.shape.size() != 2 ||
      held.numel() == 0)
    return;
  const at::Tensor columns_of_a =
      a->second.slice(1, info.held.columns.begin, info.held.columns.end).contiguous();
  held.copy_(Merged(held, info.held.rows.In(weights.at(AdapterName(info.name, 'B'))).contiguous(),
                    columns_of_a, weights.at(kScaleName).item<double>()));
}

}  // namespace muster

#include "worker/trainer/weights/architecture.h"

#include <map>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {

Family LlamaFamily, T5Family;

namespace {

const std::map<std::string, Family*> kFamilies = {
    {"llama", LlamaFamily}, {"mistral", LlamaFamily}, {"mt5", T5Family}, {"t5", T5Family}};

}  // namespace

Activation ActivationNamed(const std::string& name) {
  const std::map<std::string, Activation> activations = {
      {"relu", Activation::kRelu},         {"gelu", Activation::kGelu},
      {"gelu_new", Activation::kGeluTanh}, {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"silu", Activation::kSilu},         {"swish", Activation::kSilu}};
  if (!activations.contains(name)) {
    FailInvalid(
        "config.json: the activation {} is not supported; relu, gelu, gelu_new and silu are",
        Quoted(name));
  }
  return activations.at(name);
}

Architecture ReadArchitecture(const Json& config, std::optional<bool> one_matrix) {
  const ConfigReader reader(config);
  const std::string type = reader.Text("model_type", "");
  if (kFamilies.contains(type)) return kFamilies.at(type)(reader, one_matrix);
  std::vector<std::string> types;
  types.reserve(kFamilies.size());
  for (const auto& [name, family] : kFamilies) types.push_back(name);
  FailInvalid("config.json: model_type is {}; this version trains {}", Quoted(type), Join(types));
}

}  // namespace muster

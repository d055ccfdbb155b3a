#include "common/models/families.h"

#include <map>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {

using Family = TransformerSpec(const ConfigReader&);
Family Llama, Mistral, Mt5, T5;

namespace {

const std::map<std::string, Family*> kFamilies = {
    {"llama", Llama}, {"mistral", Mistral}, {"mt5", Mt5}, {"t5", T5}};

}  // namespace

std::vector<std::string> ModelTypes() {
  std::vector<std::string> types;
  types.reserve(kFamilies.size());
  for (const auto& [type, family] : kFamilies) types.push_back(type);
  return types;
}

TransformerSpec ReadTransformerSpec(const Json& config) {
  const ConfigReader reader(config);
  const std::string type = reader.Text("model_type", "");
  if (kFamilies.contains(type)) return kFamilies.at(type)(reader);
  FailInvalid("config.json: model_type is {}; this version trains {}", Quoted(type),
              Join(ModelTypes()));
}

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

}  // namespace muster

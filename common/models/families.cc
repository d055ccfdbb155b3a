#include "common/models/families.h"

#include <map>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {

using Family = TransformerSpec(const ConfigReader&);
Family Bart, Gemma2, Gemma3, Llama, M2m100, Marian, Mbart, Mistral, Mt5, Qwen2, Qwen3, T5, Umt5;

namespace {

const std::map<std::string, Family*>& Families() {
  static const std::map<std::string, Family*> kFamilies = {
      {"bart", Bart},      {"gemma2", Gemma2}, {"gemma3_text", Gemma3}, {"llama", Llama},
      {"m2m_100", M2m100}, {"marian", Marian}, {"mbart", Mbart},        {"mistral", Mistral},
      {"mt5", Mt5},        {"qwen2", Qwen2},   {"qwen3", Qwen3},        {"t5", T5},
      {"umt5", Umt5}};
  return kFamilies;
}

}  // namespace

std::vector<std::string> ModelTypes() {
  std::vector<std::string> types;
  types.reserve(Families().size());
  for (const auto& [type, family] : Families()) types.push_back(type);
  return types;
}

Json TextModelConfig(const Json& config) {
  if (ConfigReader(config).Text("model_type", "") != "gemma3") return config;
  Json text = config.value("text_config", Json::object());
  if (!text.is_object()) FailInvalid("config.json: text_config must be an object; correct it");
  text["model_type"] = "gemma3_text";
  text["architectures"] = {"Gemma3ForCausalLM"};
  for (const char* key : {"eos_token_id", "quantization_config", "tie_word_embeddings"}) {
    if (config.contains(key)) text[key] = config[key];
  }
  return text;
}

void RequireSetting(const ConfigReader& config, const char* key, const Json& only) {
  if (!config.Has(key) || config.json()[key] == only) return;
  FailInvalid("{}: {} is {}, and this version has only {}; choose another model", config.file(),
              key, Printable(config.json()[key].dump()), only.dump());
}

TransformerSpec ReadTransformerSpec(const Json& config) {
  const ConfigReader reader(TextModelConfig(config));
  if (reader.Has("quantization_config"))
    FailInvalid("config.json: the model is quantised; use its floating-point weights");
  RequireKnownFamily(config);
  return Families().at(reader.Text("model_type", ""))(reader);
}

void RequireKnownFamily(const Json& config) {
  const std::string type = ConfigReader(TextModelConfig(config)).Text("model_type", "");
  if (Families().contains(type)) return;
  FailInvalid("config.json: model_type is {}; this version trains {}", Quoted(type),
              Join(ModelTypes()));
}

bool IsFirstFamily(std::string_view model_type) {
  return model_type == "llama" || model_type == "mistral" || model_type == "mt5" ||
         model_type == "t5";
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

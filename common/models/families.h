// A family is a function from a config.json to a TransformerSpec, in a file of its own. Its
// defaults are those of Transformers. Errors are kInvalid, and name the key.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/models/config_reader.h"
#include "common/models/transformer_spec.h"

namespace muster {

// By the config's model_type.
TransformerSpec ReadTransformerSpec(const Json& config);
std::vector<std::string> ModelTypes();
// Throws unless it is among those.
void RequireKnownFamily(const Json& config);
// True for the families of Muster's first releases, whose jobs keep the defaults that they had.
bool IsFirstFamily(std::string_view model_type);
// The config of the part that Muster trains, which for most models is all of it. Gemma 3's larger
// sizes also see images, and only their text model is taken.
Json TextModelConfig(const Json& config);

// The rest is for families.

// By Transformers' name for it.
Activation ActivationNamed(const std::string& name);

// Refuses a switch that Muster has only one setting of.
void RequireSetting(const ConfigReader& config, const char* key, const Json& only);

// Where a config has one kind of rotary positions. Transformers 5 writes all of it in one object,
// and earlier versions read a base and a scaling from keys of their own.
struct RotaryKeys {
  const char* layer_type = nullptr;  // Its key in rope_parameters, if that has several kinds.
  const char* base = "rope_theta";
  const char* scaling = "rope_scaling";  // Null if older configs have none for this kind.
  double usual_base = 1e4;
};
// Adds it to the decoder's, once `spec` has its trained length.
void ReadRotary(const ConfigReader& config, const RotaryKeys& keys, TransformerSpec& spec);

struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t width = 4096;
  int64_t features = 11008;
  int64_t layers = 32;
  int64_t heads = 32;
  int64_t key_heads = 0;   // 0 for one to each head.
  int64_t head_width = 0;  // 0 for the width over the heads.
  int64_t trained_length = 2048;
  int64_t padding_token = -1;
  bool tied = false;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
  bool heeds_attention_bias = true;  // Transformers ignores these two keys in some families.
  bool heeds_mlp_bias = false;
  std::vector<RotaryKeys> rotaries = {{}};
};
// A decoder with Llama's tensor names. It reads every key of Llama's config.
TransformerSpec LlamaLike(const ConfigReader& config, const LlamaDefaults& defaults);
// The name of a layer's weight in such a decoder.
std::string LlamaWeight(int64_t layer, const char* module);
// Gives sliding_window to the layers that layer_types names, or with no such key, to those that
// `usually_slides`. Returns the latter's verdict, or the key's, for each layer.
std::vector<bool> ReadWindows(const ConfigReader& config,
                              const std::function<bool(int64_t layer)>& usually_slides,
                              TransformerSpec& spec);
// Gives each layer norms on its queries and keys, of the same kind as its others.
void AddQueryKeyNorms(TransformerSpec& spec);

}  // namespace muster

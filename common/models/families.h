// A family is a function from a config.json to a TransformerSpec, in a file of its own. Its
// defaults are those of Transformers. Errors are kInvalid, and name the key.
#pragma once

#include <string>
#include <vector>

#include "common/models/config_reader.h"
#include "common/models/transformer_spec.h"

namespace muster {

// By the config's model_type.
TransformerSpec ReadTransformerSpec(const Json& config);
std::vector<std::string> ModelTypes();

// The rest is for families.

// By Transformers' name for it.
Activation ActivationNamed(const std::string& name);

// Gives the decoder rotary positions, once `spec` has its trained length.
void ReadRotary(const ConfigReader& config, TransformerSpec& spec);

struct LlamaDefaults {
  int64_t features = 11008;
  int64_t key_heads = 0;  // 0 for one to each head.
  int64_t trained_length = 2048;
  bool may_have_biases = true;  // Transformers then heeds attention_bias and mlp_bias.
};
// A decoder with Llama's tensor names. It reads every key of Llama's config, and refuses biases.
TransformerSpec LlamaLike(const ConfigReader& config, const LlamaDefaults& defaults);

}  // namespace muster

#pragma once

#include <string>
#include <vector>

#include "common/models/transformer_spec.h"

namespace muster {

// Those of its layers, which LoRA can adapt.
std::vector<MatrixSpec> MatricesOf(const TransformerSpec& spec);

// Throws kInvalid unless each name, from model.lora.modules, is the module of one of those.
void RequireModules(const TransformerSpec& model, const std::vector<std::string>& names);

}  // namespace muster

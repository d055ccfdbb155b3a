// What a model family makes of a config.json.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/models/config_reader.h"
#include "worker/trainer/kernels/activation.h"
#include "worker/trainer/layers/model.h"

namespace muster {

struct Architecture {
  std::vector<std::string> embedding_names;  // Its own, then any other that a file may use.
  int64_t vocabulary = 0;
  int64_t width = 0;
  bool tied_head = false;
  bool decoder_only = false;
  double dropout = 0;
  int64_t trained_length = INT64_MAX;  // The longest sequence that it was made for.
  bool refuses_longer = false;
  Json exported = Json::object();  // Keys that an export's config.json must have.
  // The parameters are declared, and not yet allocated.
  std::function<std::unique_ptr<Model>(const Operations&)> build;
};

// By Transformers' name for it.
Activation ActivationNamed(const std::string& name);

// `one_matrix` says whether the weights' files hold no head apart from the embedding. It is absent
// if there are no weights.
using Family = Architecture(const ConfigReader& config, std::optional<bool> one_matrix);

// By the config's model_type.
Architecture ReadArchitecture(const Json& config, std::optional<bool> one_matrix);

}  // namespace muster

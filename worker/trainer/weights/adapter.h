// A LoRA adapter in PEFT's files, as the model that a job starts from.
#pragma once

#include <set>
#include <string>

#include "common/base/json.h"
#include "common/job/settings.h"
#include "common/models/transformer_spec.h"
#include "worker/trainer/layers/parameters.h"
#include "worker/trainer/weights/stored_tensor.h"

namespace muster {

// In an adapter's config, this is "nf4" if it was trained on a base in four bits. PEFT ignores it.
inline constexpr const char* kAdapterBaseKey = "muster_base";

// Every error is kInvalid.
class StoredAdapter {
 public:
  // `weights` has its tensors beside the base's, under the names that LoraOperations gives them. It
  // also gets what the functions below need.
  StoredAdapter(Json config, const TransformerSpec& spec, TensorMap& weights);

  const Json& config() const { return config_; }
  bool HasNf4Base() const { return config_.value(kAdapterBaseKey, Json()) == "nf4"; }
  // Throws unless a job with these settings can go on training it. Fills in the modules.
  void Continue(LoraSettings& lora) const;

 private:
  Json config_;
  int64_t rank_;
  double scale_;
  std::set<std::string> modules_;
};

// Whether `weights` has an adapter that was trained with this matrix in NF4.
bool WasTrainedInNf4(const TensorMap& weights, const ParameterInfo& info);
// If `weights` has an adapter for this matrix, adds that to what is held of the matrix.
void AddStoredAdapter(const TensorMap& weights, const ParameterInfo& info, const at::Tensor& held);

}  // namespace muster

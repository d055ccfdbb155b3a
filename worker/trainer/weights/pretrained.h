// Models in Transformers' folder format, as they come in. export.h writes them.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "common/base/json.h"
#include "common/models/transformer_spec.h"
#include "common/os/files.h"
#include "worker/trainer/layers/parameters.h"
#include "worker/trainer/weights/adapter.h"
#include "worker/trainer/weights/stored_tensor.h"

namespace muster {

// Every error is kInvalid and names the file.
class Pretrained {
 public:
  struct NewVocabulary {
    int64_t size = 0;
    // Makes the embedding or the head from the old one. Null if their weights aren't wanted.
    std::function<at::Tensor(const at::Tensor& old_vd, bool is_head)> rows;
    FileContents files;            // They replace the model's own. An empty one only removes.
    Json config = Json::object();  // Keys of config.json that change with it.
    std::function<int64_t(int64_t)> new_id;  // For each token that a config names.
  };

  explicit Pretrained(std::vector<NamedPath> files);

  const TransformerSpec& spec() const { return spec_; }
  const std::vector<NamedPath>& files() const { return files_; }
  const FileContents& changed_files() const { return changed_files_; }
  // The config.json that describes the weights as Muster writes them, in this type.
  Json Config(at::ScalarType type = at::kFloat) const;
  // Its generation_config.json, or with none its config.json, where older models have those keys.
  const Json& generation_config() const { return generation_config_; }
  // The token ids that those two name.
  std::set<int64_t> NamedIds() const;
  const std::optional<StoredAdapter>& adapter() const { return adapter_; }
  // True if it is the text model of a larger one.
  bool was_wrapped() const { return was_wrapped_; }

  // They replace the model's own. An empty one only removes.
  void ChangeFiles(const FileContents& files);
  void ChangeVocabulary(const NewVocabulary& vocabulary);
  // The files' weights stay mapped for as long as the result lives. No change may follow.
  TensorMap TakeWeights() { return std::exchange(weights_, {}); }

 private:
  std::vector<NamedPath> files_;
  FileContents changed_files_;
  Json config_;
  Json generation_config_;
  TransformerSpec spec_;
  std::optional<StoredAdapter> adapter_;
  bool was_wrapped_ = false;
  TensorMap weights_;
};

// Gives the chosen parameters what they hold, in their type. A stored adapter is merged into its
// matrix, unless the parameters have one of their own for that.
void CopyWeights(const TensorMap& weights, Parameters& parameters, const Parameters::Choice& which);

}  // namespace muster

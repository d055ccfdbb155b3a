#pragma once

#include <optional>
#include <string>

#include "common/blobs/blob_store.h"
#include "common/job/settings.h"
#include "worker/trainer/layers/lora.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

// What lets a checkpoint be exported with no trainer.
struct ModelDescription {
  Json config;
  Json adapter_config;  // Null unless the weights are a LoRA adapter that PEFT can load.
  FileContents files;   // Those that the job changed. An empty one is removed.
};

// Where others can find the model that a job started from.
struct ModelOrigin {
  std::string name;    // On the Hub, or a folder.
  std::string commit;  // Empty unless it is on the Hub.
};

// Writes a job's model as a folder that Transformers or PEFT opens. Its arguments must outlive it.
// `weights` is laid out as the parameters' own are. If the model is divided, rank 0 gets it a few
// rows at a time, so all must make the same calls, and only its results mean anything.
class ModelExporter {
 public:
  ModelExporter(const ModelSettings& model, const ModelOrigin& origin, const Pretrained& pretrained,
                const Parameters& parameters, const RankPlace& place)
      : model_(model),
        origin_(origin),
        pretrained_(pretrained),
        parameters_(parameters),
        place_(place) {}

  v1::ExportedModel Export(const at::Tensor& weights, const BlobStore& store) const;
  // What Export would give as weights_sha256.
  std::string HashWeights(const at::Tensor& weights) const;
  ModelDescription Describe() const;

 private:
  bool AsAdapter() const { return model_.lora && model_.lora->exports_adapter; }
  Json AdapterConfig(const LoraSettings& lora) const;
  void WriteWeights(const at::Tensor& weights,
                    const std::function<void(std::string_view)>& sink) const;

  const ModelSettings& model_;
  const ModelOrigin& origin_;
  const Pretrained& pretrained_;
  const Parameters& parameters_;
  const RankPlace& place_;
};

}  // namespace muster

#include "worker/trainer/weights/export.h"

#include <map>

#include "common/models/model_files.h"
#include "common/models/safetensors_header.h"
#include "common/records/records.h"
#include "worker/trainer/parallel/whole_state.h"
#include "worker/trainer/weights/safetensors.h"

namespace muster {

void ModelExporter::WriteWeights(const at::Tensor& weights,
                                 const std::function<void(std::string_view)>& sink) const {
  std::map<std::string, const ParameterInfo*> by_name;
  std::map<std::string, const ParameterInfo*> written;
  std::map<std::string, std::vector<int64_t>> shapes;
  parameters_.ForEach([&](const ParameterInfo& info) {
    by_name[info.name] = &info;
    if (info.adapter != AsAdapter()) return;
    const std::string name = (AsAdapter() ? kAdapterPrefix : "") + info.name;
    written[name] = &info;
    shapes[name] = info.shape;
  });
  const auto collect = [&](const ParameterInfo& info, Extent rows) {
    return CollectRows(place_, info, rows, [&](const Box& part) {
      return parameters_.IsFixed(info) ? parameters_.Read(info, part) : info.In(weights, part);
    });
  };
  const double scale = model_.lora ? LoraOptions{model_.lora->rank, model_.lora->alpha}.scale() : 0;
  sink(SafetensorsHeader(shapes, StoredTypeOf(weights)));
  for (const auto& [name, info] : written) {
    const auto a = by_name.find(AdapterName(info->name, 'A'));
    const bool merges = a != by_name.end();
    const at::Tensor all_of_a =
        merges ? collect(*a->second, a->second->Whole().rows) : at::Tensor();
    const int64_t pieces = std::min(1 + (info->size() >> 22), info->shape[0]);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Extent rows = info->Whole().rows.Part(piece, pieces);
      const at::Tensor own = collect(*info, rows);
      const at::Tensor of_b =
          merges ? collect(*by_name.at(AdapterName(info->name, 'B')), rows) : at::Tensor();
      if (own.defined()) WriteElements(merges ? Merged(own, of_b, all_of_a, scale) : own, sink);
    }
  }
}

Json ModelExporter::AdapterConfig(const LoraSettings& lora) const {
  Json base = {{"base_model_name_or_path", origin_.name},
               {"revision", origin_.commit.empty() ? Json() : Json(origin_.commit)}};
  const std::optional<StoredAdapter>& earlier = pretrained_.adapter();
  if (earlier) {
    for (const auto& [key, value] : base.items()) value = earlier->config().value(key, Json());
  }
  Json config = {{"peft_type", "LORA"},
                 {"task_type", pretrained_.spec().encoder ? "SEQ_2_SEQ_LM" : "CAUSAL_LM"},
                 {"base_model_name_or_path", base["base_model_name_or_path"]},
                 {"revision", base["revision"]},
                 {"r", lora.rank},
                 {"lora_alpha", lora.alpha},
                 {"lora_dropout", lora.dropout},
                 {"target_modules", AdaptedModules(parameters_)},
                 {"bias", "none"},
                 {"inference_mode", true}};
  if (lora.nf4_base || (earlier && earlier->HasNf4Base())) config[kAdapterBaseKey] = "nf4";
  return config;
}

ModelDescription ModelExporter::Describe() const {
  return {pretrained_.Config(parameters_.weights().scalar_type()),
          model_.lora && model_.lora->keeps_base ? AdapterConfig(*model_.lora) : Json(),
          pretrained_.changed_files()};
}

v1::ExportedModel ModelExporter::Export(const at::Tensor& weights, const BlobStore& store) const {
  v1::ExportedModel result;
  const auto add = [&](const std::string& name, const v1::Blob& blob) {
    *result.add_files() = MakeFile(name, blob);
  };
  BlobWriter writer(store);
  WriteWeights(weights, [&](std::string_view bytes) { writer.Write(bytes); });
  add(AsAdapter() ? kAdapterWeightsFile : "model.safetensors", writer.Commit());
  result.set_weights_sha256(result.files(0).blob().sha256());
  const ModelDescription description = Describe();
  add(AsAdapter() ? kAdapterConfigFile : "config.json",
      store.Add(PrettyJson(AsAdapter() ? description.adapter_config : description.config)));
  for (const auto& [name, bytes] : description.files) {
    if (!bytes.empty()) add(name, store.Add(bytes));
  }
  for (const NamedPath& file : pretrained_.files()) {
    if (IsExportedUnchanged(file.name) && !description.files.contains(file.name))
      add(file.name, store.Import(file.path));
  }
  return result;
}

std::string ModelExporter::HashWeights(const at::Tensor& weights) const {
  Sha256 hash;
  WriteWeights(weights, [&](std::string_view bytes) { hash.Update(bytes); });
  return hash.Finish();
}

}  // namespace muster

#include "jobctl/averaging.h"

#include <bit>
#include <cstring>
#include <deque>

#include "common/base/error.h"
#include "common/models/safetensors_header.h"
#include "common/records/records.h"

namespace muster {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";

// A bfloat16 is the upper half of a float.
float ElementOf(const SafetensorsEntry& tensor, size_t index) {
  const size_t size = tensor.type == "F32" ? 4 : 2;
  uint32_t bits = 0;
  std::memcpy(&bits, tensor.bytes.data() + index * size, size);
  return std::bit_cast<float>(size == 4 ? bits : bits << 16);
}

}  // namespace

v1::ExportedModel AverageModels(std::span<const v1::ExportedModel> models, const BlobStore& store) {
  std::deque<MappedFile> files;
  std::vector<std::map<std::string, SafetensorsEntry>> weights;
  for (const v1::ExportedModel& model : models) {
    const v1::Blob blob = FindFile(model.files(), kWeightsFile).value_or(v1::File()).blob();
    weights.push_back(ParseSafetensors(files.emplace_back(store.PathOf(blob)).bytes()));
  }
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const auto& [name, tensor] : weights.back()) shapes[name] = tensor.shape;
  BlobWriter writer(store);
  // The mean is kept in fp32, since bfloat16 would round most of what sets it apart away.
  writer.Write(SafetensorsHeader(shapes, "F32"));
  for (const auto& [name, last] : weights.back()) {
    std::vector<double> sums(last.bytes.size() / (last.type == "F32" ? 4 : 2));
    for (const auto& each : weights) {
      const auto found = each.find(name);
      if (found == each.end() || found->second.shape != last.shape ||
          (found->second.type != "F32" && found->second.type != "BF16"))
        Fail(ErrorKind::kRefused, "the checkpoints differ in {}, so they can't be averaged", name);
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += ElementOf(found->second, i);
    }
    std::vector<float> means(sums.size());
    for (size_t i = 0; i < sums.size(); ++i)
      means[i] = static_cast<float>(sums[i] / static_cast<double>(weights.size()));
    writer.Write({reinterpret_cast<const char*>(means.data()), std::span(means).size_bytes()});
  }
  v1::ExportedModel mean = models.back();
  const v1::Blob blob = writer.Commit();
  for (v1::File& file : *mean.mutable_files()) {
    if (file.name() == kWeightsFile) *file.mutable_blob() = blob;
  }
  mean.set_weights_sha256(blob.sha256());
  return mean;
}

}  // namespace muster

#include "jobctl/checkpoint_model.h"

#include <algorithm>
#include <deque>

#include "common/base/json.h"
#include "common/models/model_files.h"
#include "common/models/safetensors_header.h"
#include "common/os/contents.h"
#include "common/records/records.h"

namespace muster {
namespace {

struct StoredSlice {
  std::vector<int64_t> start;
  int64_t rows = 0;
  std::string_view bytes;
};

// A row is made of the slices that cross it, from left to right.
void WriteRows(std::vector<StoredSlice> slices, int64_t rows, BlobWriter& writer) {
  std::ranges::sort(slices, {}, [](const StoredSlice& slice) { return slice.start.back(); });
  std::string buffer;
  for (int64_t row = 0; row < rows; ++row) {
    for (const StoredSlice& slice : slices) {
      const int64_t own = row - slice.start[0];
      if (own < 0 || own >= slice.rows) continue;
      const size_t width = slice.bytes.size() / slice.rows;
      buffer += slice.bytes.substr(own * width, width);
    }
    if (buffer.size() < size_t{1} << 20 && row + 1 < rows) continue;
    writer.Write(buffer);
    buffer.clear();
  }
}

}  // namespace

v1::ExportedModel ModelFromCheckpoint(const v1::Manifest& manifest, int64_t step,
                                      const BlobStore& store) {
  RequireKnownFormat(manifest, "jobctl");
  std::deque<MappedFile> files;
  std::vector<std::map<std::string, SafetensorsEntry>> shards;
  for (const v1::Blob& blob : manifest.shards()) {
    shards.push_back(ParseSafetensors(files.emplace_back(store.PathOf(blob)).bytes()));
  }
  const Json index = ReadJsonObject({"the checkpoint's index", store.PathOf(manifest.index())});

  const std::string_view prefix = step == manifest.loop().step() ? "weights/" : "best/";
  const bool adapter = index.contains("adapter_config");
  std::string type;
  std::map<std::string, std::vector<int64_t>> shapes;
  std::map<std::string, std::vector<StoredSlice>> pieces;
  for (const Json& tensor : index.at("tensors")) {
    const std::string stored_name = tensor.at("name");
    if (!stored_name.starts_with(prefix)) continue;
    const std::string name = (adapter ? kAdapterPrefix : "") + stored_name.substr(prefix.size());
    type = tensor.at("type");
    tensor.at("shape").get_to(shapes[name]);
    for (const Json& slice : tensor.at("slices")) {
      pieces[name].push_back({slice.at("start").get<std::vector<int64_t>>(), slice.at("size").at(0),
                              shards.at(slice.at("shard")).at(stored_name).bytes});
    }
  }
  BlobWriter writer(store);
  writer.Write(SafetensorsHeader(shapes, type));
  for (const auto& [name, slices] : pieces) WriteRows(slices, shapes[name].at(0), writer);
  v1::ExportedModel model;
  model.set_step(step);
  *model.add_files() =
      MakeFile(adapter ? kAdapterWeightsFile : "model.safetensors", writer.Commit());
  *model.add_files() =
      MakeFile(adapter ? kAdapterConfigFile : "config.json",
               store.Add(PrettyJson(index.at(adapter ? "adapter_config" : "config"))));
  for (const auto& [name, bytes] : ChangedFilesOf(index))
    *model.add_files() = MakeFile(name, store.Add(bytes));
  model.set_weights_sha256(model.files(0).blob().sha256());
  return model;
}

}  // namespace muster

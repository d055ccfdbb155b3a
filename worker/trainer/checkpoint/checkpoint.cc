#include "worker/trainer/checkpoint/checkpoint.h"

#include <ATen/ops/empty.h>
#include <absl/strings/escaping.h>

#include <bit>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/os/contents.h"
#include "common/records/records.h"
#include "worker/trainer/kernels/trouble.h"
#include "worker/trainer/weights/safetensors.h"

namespace muster {
namespace {

std::string StoredName(const StateBuffer& buffer, const ParameterInfo& info) {
  return buffer.name + "/" + info.name;
}

// Copies what the buffer holds of a tensor's slices, and returns how many elements that was.
int64_t LoadSlices(const Json& slices, const std::string& name,
                   const std::vector<TensorMap>& shards, const ParameterInfo& info,
                   const at::Tensor& flat) {
  int64_t loaded = 0;
  for (const Json& slice : slices) {
    const std::vector<int64_t> start = slice.at("start");
    const std::vector<int64_t> size = slice.at("size");
    Box stored{{start.at(0), start.at(0) + size.at(0)}, {0, 1}};
    if (info.shape.size() > 1) stored.columns = {start.at(1), start.at(1) + size.at(1)};
    const Box wanted = stored.Within(info.held);
    if (wanted.size() == 0) continue;
    CopyStored(wanted.In(shards.at(slice.at("shard")).at(name).view(size), stored),
               info.In(flat, wanted));
    loaded += wanted.size();
  }
  return loaded;
}

}  // namespace

CheckpointShare::CheckpointShare(const ModelDescription& model)
    : model_({{"config", model.config}, {"files", Json::object()}}) {
  if (!model.adapter_config.is_null()) model_["adapter_config"] = model.adapter_config;
  for (const auto& [name, bytes] : model.files) model_["files"][name] = absl::Base64Escape(bytes);
}

void CheckpointShare::Take(std::span<const StateBuffer> state, const Findings& findings, int rank,
                           int ranks,
                           const std::function<Box(const ParameterInfo&, int)>& share_of) {
  TensorMap previous = std::exchange(slices_, {});
  Json tensors = Json::array();
  for (const StateBuffer& buffer : state) {
    for (const ParameterInfo& info : buffer.layout) {
      const std::string name = StoredName(buffer, info);
      Json slices = Json::array();
      for (int shard = 0; shard < ranks; ++shard) {
        const Box box = buffer.ShareOf(info, share_of(info, shard), shard, ranks);
        if (box.size() == 0) continue;
        std::vector start = {box.rows.begin, box.columns.begin};
        std::vector size = {box.rows.size(), box.columns.size()};
        start.resize(info.shape.size());
        size.resize(info.shape.size());
        slices.push_back({{"shard", shard}, {"start", start}, {"size", size}});
        if (shard != rank) continue;
        at::Tensor copy = std::move(previous[name]);
        if (!copy.defined() || copy.sizes() != size)
          copy =
              at::empty(size, at::dtype(buffer.flat.dtype()).pinned_memory(!buffer.flat.is_cpu()));
        slices_[name] = copy.copy_(info.In(buffer.flat, box), /*non_blocking=*/true);
        offsets_[name] = box.rows.begin * info.Whole().columns.size() + box.columns.begin;
      }
      tensors.push_back({{"name", name},
                         {"type", StoredTypeOf(buffer.flat)},
                         {"shape", info.shape},
                         {"slices", slices}});
    }
  }
  Json index = model_;
  index["tensors"] = tensors;
  index["predictions"] = absl::Base64Escape(findings.predictions.SerializeAsString());
  index["trace"] = findings.trace;
  index_ = index.dump();
  rank_ = rank;
}

void CheckpointShare::Write(const BlobStore& store, v1::CheckpointPart& part) const {
  uint64_t bytes = 0;
  for (const auto& [name, slice] : slices_) bytes += slice.nbytes();
  RequireRoom(store.folder(), bytes);
  BlobWriter writer(store);
  WriteSafetensors(slices_, [&](std::string_view bytes) { writer.Write(bytes); });
  part.set_format_version(kCheckpointFormat);
  part.set_rank(rank_);
  *part.mutable_index() = store.Add(index_);
  *part.mutable_shard() = writer.Commit();
}

uint64_t CheckpointShare::StateHash() const {
  uint64_t hash = 0;
  for (const auto& [name, slice] : slices_) {
    uint64_t key = 0;
    for (const char letter : name) key = HashWords({key, static_cast<uint8_t>(letter)});
    auto place = static_cast<uint32_t>(offsets_.at(name));
    uint64_t sum = 0;
    // Adding zero makes a negative zero, which acts as any other, into a positive one.
    for (const float x : std::span(slice.const_data_ptr<float>(), slice.numel()))
      sum += Mix32(std::bit_cast<uint32_t>(x + 0.0F) + place++ * kMixSecond);
    hash += sum * (key | 1);
  }
  return hash;
}

Findings LoadCheckpoint(const v1::Manifest& manifest, const BlobStore& store,
                        std::span<const StateBuffer> state) {
  RequireKnownFormat(manifest, "muster-trainer");
  try {
    std::vector<TensorMap> shards;
    for (const v1::Blob& shard : manifest.shards())
      shards.push_back(ReadSafetensors(store.PathOf(shard)));
    const Json index = ReadJsonObject({"the index", store.PathOf(manifest.index())});
    std::map<std::string, Json> entries;
    for (const Json& entry : index.at("tensors")) entries[entry.at("name")] = entry;
    for (const StateBuffer& buffer : state) {
      for (const ParameterInfo& info : buffer.layout) {
        const std::string name = StoredName(buffer, info);
        if (!entries.contains(name) || entries[name].at("shape") != Json(info.shape) ||
            LoadSlices(entries[name].at("slices"), name, shards, info, buffer.flat) !=
                info.held.size()) {
          FailInvalid("{} is missing, or has another shape", name);
        }
      }
    }
    std::string bytes;
    Findings findings{.trace = index.value("trace", "")};
    if (!absl::Base64Unescape(index.value("predictions", ""), &bytes) ||
        !findings.predictions.ParseFromString(bytes))
      FailInvalid("its predictions can't be read");
    return findings;
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    const bool passing = (ours != nullptr && ours->kind() == ErrorKind::kSystem) ||
                         dynamic_cast<const std::system_error*>(&error) != nullptr;
    if (passing || TroubleOf(error)) throw;
    Fail(ErrorKind::kDamaged, "can't load the checkpoint of step {}: {}", manifest.loop().step(),
         error.what());
  }
}

}  // namespace muster

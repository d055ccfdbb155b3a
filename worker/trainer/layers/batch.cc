#include "worker/trainer/layers/batch.h"

#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

struct SequenceList {
  std::vector<int64_t> ids;
  std::vector<int64_t> positions;
  std::vector<int64_t> offsets = {0};

  void Extend(std::span<const int32_t> tokens) {
    ids.insert(ids.end(), tokens.begin(), tokens.end());
  }
  void End() {
    for (int64_t i = 0; positions.size() < ids.size(); ++i) positions.push_back(i);
    offsets.push_back(std::ssize(ids));
  }
  Sequences To(at::Device device) const {
    return {Upload(ids, device), Upload(positions, device), Packing(offsets, device)};
  }
};

}  // namespace

Batch Batch::Pack(std::span<const TokenizedExample> examples, std::optional<int32_t> decoder_start,
                  const StepDropout& dropout, at::Device device) {
  SequenceList sources;
  SequenceList targets;
  std::vector<int64_t> labels;
  std::vector<int64_t> keys;
  std::vector<int64_t> labelled;
  Batch batch{.dropout = dropout};
  for (const TokenizedExample& example : examples) {
    if (decoder_start) {
      sources.Extend(example.source);
      sources.End();
      targets.ids.push_back(example.decoder_start.value_or(*decoder_start));
    } else {
      targets.Extend(example.source);
    }
    for (int64_t i = 0; i < std::ssize(example.target); ++i)
      labelled.push_back(std::ssize(targets.ids) - 1 + i);
    targets.Extend(example.target.first(example.target.size() - 1));
    targets.End();
    labels.insert(labels.end(), example.target.begin(), example.target.end());
    batch.label_offsets.push_back(std::ssize(labels));
    keys.push_back(static_cast<int64_t>(example.dropout_key));
    batch.tokens += std::ssize(example.source) + std::ssize(example.target);
  }
  batch.target = targets.To(device);
  batch.labels_t = Upload(labels, device);
  batch.dropout_keys_s = Upload(keys, device);
  if (decoder_start) {
    batch.source = sources.To(device);
  } else {
    batch.labelled = Upload(labelled, device);
  }
  return batch;
}

}  // namespace muster

// Checkpoints in the format of docs/formats.md. Any layout loads what any other saved.
#pragma once

#include <map>
#include <span>
#include <string>

#include "common/base/json.h"
#include "common/blobs/blob_store.h"
#include "proto/job.pb.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/weights/export.h"

namespace muster {

// What a job has produced so far, beside its weights.
struct Findings {
  v1::Predictions predictions;
  std::string trace;  // Events in JSON, each followed by a comma.
};

// One rank's share of the state, copied to host memory so that training can go on while it is
// written. Taking another reuses the memory.
class CheckpointShare {
 public:
  explicit CheckpointShare(const ModelDescription& model);

  // From a GPU, the copies are only queued: wait for the device before Write.
  // `share_of` gives each rank's share of a parameter.
  void Take(std::span<const StateBuffer> state, const Findings& findings, int rank, int ranks,
            const std::function<Box(const ParameterInfo&, int)>& share_of);
  // Fills in the part's format version, rank, index and shard.
  void Write(const BlobStore& store, v1::CheckpointPart& part) const;
  // As CheckpointPart's. The state must be in fp32, and a share be whole rows or part of one.
  uint64_t StateHash() const;

 private:
  Json model_;  // The part of the index that never changes.
  TensorMap slices_;
  std::map<std::string, int64_t> offsets_;  // Of each slice's first element, in its whole tensor.
  std::string index_;
  int rank_ = 0;
};

// Fills in what the buffers hold. The blobs must have been verified. Throws kInvalid for a newer
// format, and kDamaged for a checkpoint that doesn't hold this state. A failure of the system or
// the device is passed on as it is.
Findings LoadCheckpoint(const v1::Manifest& manifest, const BlobStore& store,
                        std::span<const StateBuffer> state);

}  // namespace muster

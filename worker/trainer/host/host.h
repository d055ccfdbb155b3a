#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "common/blobs/blob_store.h"
#include "common/job/settings.h"
#include "proto/worker.pb.h"
#include "worker/trainer/parallel/rendezvous.h"

namespace muster {

struct SavedCheckpoint {
  v1::Manifest manifest;
  BlobStore store;  // Holds its blobs, verified.
};

// A job whose files are all on this machine.
struct LocalJob {
  JobSettings settings;
  std::vector<NamedPath> model;
  ByPart<std::vector<NamedPath>> data;
  BlobStore cache;           // Where tokenised data is cached.
  bool from_storage = true;  // Otherwise the state comes from peers.
  std::optional<SavedCheckpoint> checkpoint;
  int most_ranks = 1;        // That it may come to have.
  std::string peer_host;     // Where peers reach this rank; empty leaves it to the backend.
  std::string model_commit;  // If the model is from the Hub.
  fs::path model_folder;     // If it is in one that will outlast the job.
  std::optional<NamedPath> score_tokenizer;
  std::optional<int64_t> replay_to;  // As in Launch.

  // Whether the weights are to come from model.from, and not from a checkpoint or a peer.
  bool StartsFromModel() const { return !settings.Trains() || (from_storage && !checkpoint); }
};

// The training loop's only link to the world: a worker, or a folder. Safe to call from any thread.
class Host {
 public:
  virtual ~Host() = default;

  // Blocks until this rank has a place in a generation after `generation`. Returns nothing if
  // there will be no other.
  virtual std::optional<v1::Placement> AwaitPlacement(int64_t generation) = 0;
  virtual bool Superseded(int64_t generation) = 0;
  virtual RendezvousPoint RendezvousOf(int64_t generation) = 0;

  virtual void UpdateProgress(const std::function<void(v1::Progress&)>& change) = 0;
  virtual void Record(const v1::JournalEntry& entry) = 0;

  virtual BlobStore CheckpointStore(int64_t step, int ranks) = 0;
  virtual BlobStore ResultStore() = 0;
  // False while an earlier checkpoint part is still being copied away.
  virtual bool ReadyForPart() = 0;
};

}  // namespace muster

#pragma once

#include <atomic>
#include <string>

#include "worker/agent/blob_cache.h"
#include "worker/agent/journal.h"
#include "worker/agent/spare_trainer.h"

namespace muster {

struct TrainerOptions {
  fs::path program;
  int slots = 1;
  int threads = 1;
  bool gpus = false;      // Slot N is GPU N.
  std::string host;       // This node's address, for collectives.
  fs::path work_folder;   // Commands get their folders in it.
  fs::path setup_folder;  // Their environments stay in it.
};

// What the parts of a worker share. It outlives them all.
struct WorkerContext {
  WorkerContext(TrainerOptions options, const BlobStore& store, BlobTransport& transport,
                uint64_t cache_bytes)
      : trainer(std::move(options)),
        transport(transport),
        cache(store, transport, cache_bytes),
        slot_busy(trainer.slots) {}

  const TrainerOptions trainer;
  SpareTrainer spare{trainer.program};
  BlobTransport& transport;
  BlobCache cache;
  Journal journal;
  std::atomic<bool> connected = false;
  // Set while a process has the slot's device, which a killed one does until it has been reaped.
  std::vector<std::atomic<bool>> slot_busy;
};

}  // namespace muster

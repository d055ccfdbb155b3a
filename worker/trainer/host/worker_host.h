#pragma once

#include <condition_variable>
#include <mutex>

#include "common/os/message_socket.h"
#include "proto/trainer.pb.h"
#include "worker/trainer/host/host.h"

namespace muster {

// The host of a trainer that a worker started. It lives as long as the process, which ends when
// the worker kills it or goes away.
class WorkerHost final : public Host {
 public:
  // Reads the setup from the socket.
  explicit WorkerHost(File socket);

  const v1::TrainerSetup& setup() const { return setup_; }
  LocalJob Job() const;
  // Starts the threads that listen to the worker and show it signs of life.
  void Start();

  std::optional<v1::Placement> AwaitPlacement(int64_t generation) override;
  bool Superseded(int64_t generation) override;
  RendezvousPoint RendezvousOf(int64_t generation) override;
  void UpdateProgress(const std::function<void(v1::Progress&)>& change) override;
  void Record(const v1::JournalEntry& entry) override;
  BlobStore CheckpointStore(int64_t step, int ranks) override;
  BlobStore ResultStore() override;
  bool ReadyForPart() override;

 private:
  class Keys;

  void SendProgress();  // Needs `mutex_`, which keeps the messages in order.

  MessageSocket socket_;
  v1::TrainerSetup setup_;

  std::mutex mutex_;  // Guards the fields below.
  std::condition_variable directed_;
  v1::Directive directive_;
  v1::Progress progress_;
  int64_t parts_recorded_ = 0;
};

}  // namespace muster

// Speaks the trainer's protocol without LibTorch. The job's name says how it behaves.

#include <unistd.h>

#include <csignal>
#include <iostream>

#include "common/blobs/blob_store.h"
#include "common/os/message_socket.h"
#include "proto/trainer.pb.h"

int main() {
  using namespace muster;  // NOLINT(google-build-using-namespace)
  MessageSocket socket(File(kTrainerSocket, "socket"));
  v1::TrainerSetup setup;
  if (!socket.Receive(setup)) return 2;
  const std::string& behaviour = setup.launch().spec().name();
  if (behaviour == "crash") {
    std::cout << "first\n\xff\033[2Jlast" << std::flush;
    _exit(3);
  }
  if (behaviour == "freeze") kill(getpid(), SIGSTOP);

  const BlobStore store(setup.blob_folder());
  int64_t parts = 0;
  for (v1::Directive directive; socket.Receive(directive);) {
    v1::TrainerMessage message;
    message.mutable_progress()->set_generation(directive.placement().generation());
    const bool waits = behaviour == "wait" && directive.placement().world_size() == 0;
    message.mutable_progress()->set_phase(waits ? v1::STANDBY : v1::TRAINING);
    socket.Send(message);
    if (behaviour != "save" || directive.parts_settled() < parts || parts == 3) continue;
    v1::CheckpointPart& part = *message.mutable_entry()->mutable_part();
    part.mutable_loop()->set_step(++parts);
    *part.mutable_index() = store.Add("index");
    *part.mutable_shard() = store.Add("shard " + std::to_string(parts));
    socket.Send(message);
  }
  return 1;
}

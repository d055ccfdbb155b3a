#pragma once

#include <mutex>
#include <utility>

#include "common/os/files.h"

namespace google::protobuf {
class MessageLite;
}

namespace muster {

// The descriptor at which a trainer finds its end of the socket pair.
inline constexpr int kTrainerSocket = 3;

// Protobuf messages over a stream socket, each after its length. Any thread may send; one receives.
class MessageSocket {
 public:
  explicit MessageSocket(File socket) : socket_(std::move(socket)) {}

  int descriptor() const { return socket_.descriptor(); }
  // Each blocks, and returns false once the other end is gone.
  bool Send(const google::protobuf::MessageLite& message);
  bool Receive(google::protobuf::MessageLite& message) const;

 private:
  File socket_;
  std::mutex send_mutex_;
};

}  // namespace muster

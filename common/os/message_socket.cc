#include "common/os/message_socket.h"

#include <google/protobuf/message_lite.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <span>
#include <string>

namespace muster {
namespace {

constexpr uint32_t kMaxMessageBytes = 64 << 20;

bool ReceiveAll(int descriptor, std::span<char> buffer) {
  while (!buffer.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(descriptor, buffer.data(), buffer.size(), 0));
    if (count <= 0) return false;
    buffer = buffer.subspan(count);
  }
  return true;
}

}  // namespace

bool MessageSocket::Send(const google::protobuf::MessageLite& message) {
  const auto size = static_cast<uint32_t>(message.ByteSizeLong());
  std::string frame(sizeof size, '\0');
  std::memcpy(frame.data(), &size, sizeof size);
  if (!message.AppendToString(&frame)) return false;
  const std::scoped_lock lock(send_mutex_);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(send(descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL));
    if (count < 0) return false;
    rest.remove_prefix(count);
  }
  return true;
}

bool MessageSocket::Receive(google::protobuf::MessageLite& message) const {
  uint32_t size = 0;
  if (!ReceiveAll(descriptor(), {reinterpret_cast<char*>(&size), sizeof size})) return false;
  if (size > kMaxMessageBytes) return false;
  std::string bytes(size, '\0');
  return ReceiveAll(descriptor(), bytes) && message.ParseFromString(bytes);
}

}  // namespace muster

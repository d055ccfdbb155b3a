#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <optional>
#include <string>

#include "common/rpc/credentials.h"

namespace muster {

// A TLS channel to one of the cluster's servers. Cheap to copy, and safe to share between threads.
class Connection {
 public:
  static Connection ToCoordinator(const Credentials& credentials);
  static Connection ToWorker(const Credentials& credentials, const std::string& address);

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  // Opens another socket to the same server, on which the server may send at most `window_bytes`
  // and one message ahead of what a call has read.
  Connection WithWindow(int window_bytes) const;
  // Carries the token and the protocol.
  std::unique_ptr<grpc::ClientContext> NewContext() const;
  // Throws the Error that a failed status stands for.
  void Require(const grpc::Status& status) const;

 private:
  Connection(Credentials server, const char* server_name, std::string peer,
             std::optional<int> window_bytes = std::nullopt);

  std::shared_ptr<grpc::Channel> channel_;
  Credentials server_;
  const char* server_name_;
  std::string peer_;  // For messages.
};

}  // namespace muster

// The worker's side of gRPC.
#pragma once

#include <stop_token>

#include "common/rpc/client.h"
#include "worker/agent/agent.h"
#include "worker/agent/monitor.h"

namespace muster {

class RpcBlobTransport final : public BlobTransport {
 public:
  RpcBlobTransport(const Credentials& credentials, const BlobStore& store)
      : store_(store),
        credentials_(credentials),
        coordinator_(Connection::ToCoordinator(credentials)) {}

  void Download(const std::string& address, const v1::Blob& blob, const std::stop_token& stop,
                const std::function<void(uint64_t)>& progress) override;
  void Upload(const v1::Blob& blob, const std::stop_token& stop) override;

  // With the token that workers show each other, which the coordinator sends.
  Credentials PeerCredentials() const;
  void SetPeerToken(const std::string& token);
  // For a coordinator that has moved, or has issued another token.
  void SetCredentials(const Credentials& credentials);

 private:
  Connection Coordinator() const;

  const BlobStore& store_;
  mutable std::mutex mutex_;  // Guards the fields below.
  Credentials credentials_;
  Connection coordinator_;
  std::string peer_token_;
};

// The parts of a worker that its stream serves.
struct LinkEnds {
  WorkerContext& context;
  Agent& agent;
  RpcBlobTransport& transport;
  const Monitor& monitor;
};

// Keeps a stream to the coordinator open, through any outage, until stopped. Before each new try
// it reads `join_file` again. Throws if the coordinator keeps refusing this worker.
void StayConnected(const fs::path& join_file, Credentials credentials, const v1::Hello& hello,
                   const LinkEnds& ends, const std::stop_token& stop);

}  // namespace muster

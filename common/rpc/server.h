#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/os/address.h"
#include "common/rpc/credentials.h"

namespace muster {

// Admits calls by their tokens.
class Gate {
 public:
  // Any thread may call it.
  using Judge = std::function<grpc::Status(std::string_view token)>;

  explicit Gate(Judge judge) : judge_(std::move(judge)) {}
  // Admits those that carry one of the tokens that `tokens` gives at the time.
  static Gate OneOf(const std::function<std::vector<std::string>()>& tokens);
  static grpc::Status UnknownToken();
  static std::string TokenOf(const grpc::ServerContextBase& context);

  grpc::Status Admit(const grpc::ServerContextBase& context) const;
  // Runs `handler` if the call is admitted, and turns what it throws into a status.
  grpc::Status Serve(const grpc::ServerContextBase& context,
                     const std::function<void()>& handler) const;

 private:
  Judge judge_;
};

// Serves over TLS, with the standard health service, until destroyed. The services must outlive it.
class RpcServer {
 public:
  RpcServer(Address address, const KeyPair& identity, const std::vector<grpc::Service*>& services);
  RpcServer(const RpcServer&) = delete;
  RpcServer& operator=(const RpcServer&) = delete;
  ~RpcServer();

  // With the port that was picked, if 0 was asked for.
  const Address& address() const { return address_; }

 private:
  Address address_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace muster

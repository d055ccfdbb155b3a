#include "common/rpc/server.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/program.h"
#include "common/rpc/wire.h"

namespace muster {
namespace {

std::string HeaderOf(const grpc::ServerContextBase& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

}  // namespace

Gate Gate::OneOf(const std::function<std::vector<std::string>()>& tokens) {
  return Gate([tokens](std::string_view given) {
    const bool known = std::ranges::any_of(tokens(), [&](const std::string& token) {
      return !token.empty() && given.size() == token.size() &&
             CRYPTO_memcmp(given.data(), token.data(), given.size()) == 0;
    });
    return known ? grpc::Status::OK : UnknownToken();
  });
}

grpc::Status Gate::UnknownToken() {
  return {grpc::UNAUTHENTICATED,
          "the cluster refused these credentials, which may have been revoked; jobctl needs "
          "client.yaml and a worker needs "
          "join.yaml, both from the coordinator's state folder"};
}

std::string Gate::TokenOf(const grpc::ServerContextBase& context) {
  return std::string(BearerToken(HeaderOf(context, kAuthorizationKey)));
}

grpc::Status Gate::Admit(const grpc::ServerContextBase& context) const {
  if (grpc::Status status = judge_(TokenOf(context)); !status.ok()) return status;
  // A caller that names no protocol is a script written against the first.
  const int64_t protocol = ParseCount(HeaderOf(context, kProtocolKey)).value_or(1);
  if (protocol == kProtocol) return grpc::Status::OK;
  return {
      grpc::FAILED_PRECONDITION,
      std::format(
          "this program speaks protocol {} and the server, Muster {}, speaks {}; upgrade {}",
          protocol, Version(), kProtocol, protocol < kProtocol ? "this program" : "the server")};
}

grpc::Status Gate::Serve(const grpc::ServerContextBase& context,
                         const std::function<void()>& handler) const {
  if (grpc::Status status = Admit(context); !status.ok()) return status;
  try {
    handler();
    return grpc::Status::OK;
  } catch (const Error& error) {
    // A status travels in a header, whose size gRPC limits.
    return {CodeOf(error.kind()), Printable(std::string_view(error.what()).substr(0, 2000))};
  } catch (const std::exception& error) {
    return {grpc::INTERNAL, Printable(error.what())};
  }
}

RpcServer::RpcServer(Address address, const KeyPair& identity,
                     const std::vector<grpc::Service*>& services)
    : address_(std::move(address)) {
  QuietenGrpc();
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({identity.private_key, identity.certificate});
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(address_.ToString(), grpc::SslServerCredentials(tls), &port);
  // By default gRPC would quietly share the port with another server.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMilliseconds);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", kPingTimeoutMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  for (grpc::Service* service : services) builder.RegisterService(service);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr || port == 0) {
    Fail(ErrorKind::kRefused,
         "can't listen on {}: the port is taken, or the address isn't this machine's; choose "
         "another",
         address_.ToString());
  }
  address_.port = port;
}

RpcServer::~RpcServer() { server_->Shutdown(std::chrono::system_clock::now()); }

}  // namespace muster

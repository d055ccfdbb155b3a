#include "common/rpc/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <utility>

#include "common/base/error.h"
#include "common/cli/program.h"
#include "common/rpc/wire.h"

namespace muster {

Connection Connection::ToCoordinator(const Credentials& credentials) {
  return {credentials, kCoordinatorName, "the coordinator at " + credentials.address};
}

Connection Connection::ToWorker(const Credentials& credentials, const std::string& address) {
  return {
      {address, credentials.token, credentials.authority}, kWorkerName, "the worker at " + address};
}

Connection Connection::WithWindow(int window_bytes) const {
  return {server_, server_name_, peer_, window_bytes};
}

Connection::Connection(Credentials server, const char* server_name, std::string peer,
                       std::optional<int> window_bytes)
    : server_(std::move(server)), server_name_(server_name), peer_(std::move(peer)) {
  QuietenGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(server_name);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // A cluster's traffic never goes through the machine's web proxy.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // So that a new Connection is a new socket, and doesn't inherit a dead one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS,
                   5000);  // In fact the time allowed to connect.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  // A frozen or cut-off server closes no socket; pings end the calls that wait for it.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMilliseconds);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kPingTimeoutMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (window_bytes) {
    arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, *window_bytes);
  }
  channel_ = grpc::CreateCustomChannel("dns:///" + server_.address,
                                       grpc::SslCredentials({.pem_root_certs = server_.authority}),
                                       arguments);
}

std::unique_ptr<grpc::ClientContext> Connection::NewContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  context->AddMetadata(kAuthorizationKey, "Bearer " + server_.token);
  context->AddMetadata(kProtocolKey, std::to_string(kProtocol));
  return context;
}

void Connection::Require(const grpc::Status& status) const {
  if (status.ok()) return;
  const ErrorKind kind = KindOf(status.error_code());
  std::string message = status.error_message();
  if (status.error_code() == grpc::UNIMPLEMENTED) {
    Fail(kind, "{} is too old for this request; upgrade it to {}", peer_, Version());
  }
  if (kind != ErrorKind::kUnreachable) throw Error(kind, message);
  if (message.find("CERTIFICATE_VERIFY_FAILED") != message.npos ||
      message.find("certificate verify failed") != message.npos) {
    Fail(ErrorKind::kRefused,
         "{} belongs to another cluster than these credentials; copy them again from its state "
         "folder",
         peer_);
  }
  if (message.find("Connection refused") != message.npos) message = "connection refused";
  Fail(kind, "can't reach {} ({}); check that it is running", peer_, message);
}

}  // namespace muster

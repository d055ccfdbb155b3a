// What clients and servers must agree on beside the messages.
#pragma once

#include <grpcpp/support/status.h>

#include "common/base/error.h"

namespace muster {

inline constexpr const char* kAuthorizationKey = "authorization";
inline constexpr const char* kProtocolKey = "muster-protocol";
inline constexpr int kMaxMessageBytes = 64 << 20;
// The size of a download's messages. gRPC lets a whole message past any window, so one message must
// not take long on a slow link.
inline constexpr size_t kBlobChunkBytes = size_t{64} << 10;
inline constexpr int kPingMilliseconds = 5000;
inline constexpr int kPingTimeoutMilliseconds = 15000;

// Of an authorization header; empty if it has none.
inline std::string_view BearerToken(std::string_view header) {
  return header.starts_with("Bearer ") ? header.substr(7) : "";
}

grpc::StatusCode CodeOf(ErrorKind kind);
ErrorKind KindOf(grpc::StatusCode code);

// gRPC's own log repeats, less clearly, what our errors say. GRPC_VERBOSITY brings it back.
void QuietenGrpc();

}  // namespace muster

#include "common/rpc/wire.h"

#include <absl/log/globals.h>

#include "common/os/files.h"

namespace muster {

grpc::StatusCode CodeOf(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
      return grpc::INVALID_ARGUMENT;
    case ErrorKind::kRefused:
      return grpc::FAILED_PRECONDITION;
    case ErrorKind::kNotFound:
      return grpc::NOT_FOUND;
    case ErrorKind::kUnreachable:
      return grpc::UNAVAILABLE;
    case ErrorKind::kDamaged:
      return grpc::DATA_LOSS;
    case ErrorKind::kSystem:
      return grpc::RESOURCE_EXHAUSTED;
  }
  return grpc::INTERNAL;
}

ErrorKind KindOf(grpc::StatusCode code) {
  if (code == grpc::DEADLINE_EXCEEDED || code == grpc::CANCELLED) return ErrorKind::kUnreachable;
  for (const ErrorKind kind : {ErrorKind::kInvalid, ErrorKind::kNotFound, ErrorKind::kUnreachable,
                               ErrorKind::kDamaged, ErrorKind::kSystem}) {
    if (CodeOf(kind) == code) return kind;
  }
  return ErrorKind::kRefused;
}

void QuietenGrpc() {
  if (!GetEnv("GRPC_VERBOSITY")) absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
}

}  // namespace muster

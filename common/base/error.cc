#include "common/base/error.h"

#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <system_error>

namespace muster {

void FailSystem(std::string_view action, std::string_view thing) {
  const int code = errno;
  Fail(ErrorKind::kSystem, "can't {} {}: {}", action, thing, std::generic_category().message(code));
}

void Check(bool holds, std::source_location where) {
  if (holds) return;
  std::cerr << std::format("{}:{}: broken invariant; please report this bug\n", where.file_name(),
                           where.line());
  std::abort();
}

int ExitCode(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
      return 2;
    case ErrorKind::kUnreachable:
      return 3;
    case ErrorKind::kNotFound:
      return 102;
    default:
      return 1;
  }
}

}  // namespace muster

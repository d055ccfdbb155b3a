#pragma once

#include <format>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace muster {

enum class ErrorKind {
  kInvalid,      // The input is wrong, and trying again won't help.
  kRefused,      // The request is well-formed but not allowed now.
  kNotFound,     // No such job, node, blob or file.
  kUnreachable,  // The other side didn't answer; trying again may help.
  kDamaged,      // Bytes don't match their hash.
  kSystem,       // A system call failed, as on a full disk.
};

// Something that the world can cause. The message names the thing, the cause and the way out.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void Fail(ErrorKind kind, std::format_string<Args...> format, Args&&... args) {
  throw Error(kind, std::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void FailInvalid(std::format_string<Args...> format, Args&&... args) {
  Fail(ErrorKind::kInvalid, format, std::forward<Args>(args)...);
}

// Throws "can't ACTION THING: CAUSE", with the cause taken from errno.
[[noreturn]] void FailSystem(std::string_view action, std::string_view thing);

// Aborts on a broken invariant, which is a bug in Muster.
void Check(bool holds, std::source_location where = std::source_location::current());

// The exit code that every program gives for an error of this kind.
int ExitCode(ErrorKind kind);

}  // namespace muster

#pragma once

#include <cstdint>
#include <exception>
#include <optional>

#include "common/base/error.h"

namespace muster {

// What an exception says of this machine, as against a peer or a file.
enum class Trouble : uint8_t { kHostMemory, kDeviceMemory, kDeviceError };
std::optional<Trouble> TroubleOf(const std::exception& error);

// This machine can't run the job, though another might.
class UnfitMachine : public Error {
 public:
  explicit UnfitMachine(const std::string& message) : Error(ErrorKind::kInvalid, message) {}
};

}  // namespace muster

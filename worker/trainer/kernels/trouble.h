#pragma once

#include <cstdint>
#include <exception>
#include <optional>

namespace muster {

// What an exception says of this machine, as against a peer or a file.
enum class Trouble : uint8_t { kHostMemory, kDeviceMemory, kDeviceError };
std::optional<Trouble> TroubleOf(const std::exception& error);

}  // namespace muster

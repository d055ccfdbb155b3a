#pragma once

#include <cstdint>

namespace muster {

enum class Activation : uint8_t { kRelu, kGelu, kGeluTanh, kSilu };

}  // namespace muster

#pragma once

#include <string_view>

namespace muster {

// Of all the source that goes into muster-trainer. The build defines it.
std::string_view SourceHash();

}  // namespace muster

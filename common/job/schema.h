#pragma once

#include "common/base/json.h"

namespace muster {

// A JSON Schema of job files, for editors. It knows each key's type and bounds, but not the rules
// between keys.
Json JobFileSchema();

}  // namespace muster

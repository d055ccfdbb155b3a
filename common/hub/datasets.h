#pragma once

#include <vector>

#include "common/hub/hub.h"

namespace muster {

// The files of a part whose paths are hf://datasets/OWNER/NAME[@REVISION][/FILE, FOLDER or GLOB].
// Each is named by such an address, with its commit.
std::vector<NamedPath> FetchHubData(const DataSettings& data, Part part, const HubOptions& options);

}  // namespace muster

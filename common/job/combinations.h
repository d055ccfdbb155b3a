#pragma once

#include "common/job/job_file.h"

namespace muster {

// Throws kInvalid, at the key's line, if one is missing or if several contradict each other.
void CheckCombinations(const JobFile& job);

}  // namespace muster

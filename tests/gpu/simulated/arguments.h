// What a launch touches. CUDA passes a kernel's arguments with no types, so this finds out in other
// ways: from LibTorch for its operators, and from our own kernels' source for those.
#pragma once

#include <string>
#include <vector>

#include "tests/gpu/simulated/streams.h"

namespace muster::simulated {

// From now on operators are followed, and each new tensor on the card starts as zeros.
void WatchLibTorch();

// Of the operator that this thread is in.
const char* CurrentOperator();
std::vector<Use> UsesOfOperator();
// `name` is the kernel's, mangled.
std::vector<Use> UsesOfOurKernel(const char* name, const void* argument);

}  // namespace muster::simulated

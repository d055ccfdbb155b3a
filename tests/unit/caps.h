#pragma once

#include <functional>

namespace muster {

// Runs `action` in a child process that may take 1 GiB more memory, and 10 s of processor time. The
// test fails if the child passes a cap, crashes, throws or fails an expectation. Processor time,
// unlike the clock's, doesn't depend on what else the machine is doing.
void ExpectWithinCaps(const std::function<void()>& action);

// Gives the running action its whole time again.
void RenewTimeCap();

}  // namespace muster

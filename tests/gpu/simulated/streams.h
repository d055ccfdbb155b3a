// Streams and events. Work really waits its turn, so a stuck collective holds up what is behind it.
//
// Each stream, and the host, also keeps a vector clock of what it has waited for. A missing wait is
// then found every time, and not only when the race is lost.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "tests/gpu/simulated/card.h"

namespace muster::simulated {

// How much of each stream's work is known to be over.
using VectorClock = std::map<cudaStream_t, int64_t>;

// What an event holds: a place in a stream.
struct Mark {
  VectorClock clock;
  bool reached = false;
};

// Whether a kernel reads or writes its arguments isn't known.
enum class Access : uint8_t { kRead, kWrite, kByKernel };
struct Use {
  const void* start;
  size_t bytes;
  Access access;
};

// `work` may be null. `what` names it in a report, and must outlive the process.
void Enqueue(cudaStream_t stream, const char* what, const std::vector<Use>& uses,
             std::function<void()> work = nullptr);
// NCCL's kernels run on a thread of their own, one at a time, in the order of their launches. That
// is the least that its guide promises.
void EnqueueCollective(cudaStream_t stream, const std::vector<Use>& uses,
                       std::function<void()> kernel);
// Runs `deliver` once the host has waited for all that the stream has now.
void WhenAwaited(cudaStream_t stream, std::function<void()> deliver);

std::shared_ptr<Mark> Record(cudaStream_t stream);
void StreamWait(cudaStream_t stream, const std::shared_ptr<Mark>& mark);
bool Query(const Mark& mark);
void HostWait(const Mark& mark);
// For every stream. A wait that the driver makes for its own sake is `hidden`: no program may rely
// on it.
void WaitForCard(bool hidden);

}  // namespace muster::simulated

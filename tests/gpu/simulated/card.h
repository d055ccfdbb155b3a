// The simulated GPU: one card for each process, behind stand-ins for NVIDIA's libraries. Copies and
// collectives move real bytes. Kernels compute nothing, so their results read as zeros.
//
//   SIMULATED_GPU_MEMORY   its bytes; by default a P100's 12 GB
//   SIMULATED_GPU_MAJOR    its compute capability; by default a P100's 6
//   SIMULATED_GPU_COUNTS   a file that always has the current Counts
//   SIMULATED_GPU_FAULT    kill@N, freeze@N or ecc@N, to strike at the Nth call of PassPoint
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

namespace muster::simulated {

// Reports what a real card would punish with wrong numbers or a hang, and ends the process.
[[noreturn]] void Misuse(const std::string& what);
int64_t Setting(const char* name, int64_t fallback);

struct Counts {
  std::atomic<int64_t> launches, waits, collectives, bytes_sent, bytes_downloaded, peak_bytes,
      points;
};
Counts& TheCounts();

// Marks a moment of connecting or of a collective, at which a test may strike.
void PassPoint();
// Once the card has failed, every call returns this.
cudaError_t StickyError();

using Bytes = std::span<char>;

int64_t TotalBytes();
int64_t FreeBytes();
// Null if there is no room. The host faults if it touches the result.
void* Allocate(size_t bytes);
void Free(void* start);
bool OnCard(const void* pointer);
// Where the simulation itself can reach them.
Bytes Reach(const void* start, size_t bytes);
void Zero(Bytes bytes);
// After a write to the card. Gradients and the optimiser's state are all zeros
// here, so this lets several large models share one machine.
void GiveBackZeros(Bytes bytes);

void* AllocatePinned(size_t bytes);
bool IsPinned(const void* pointer);
// While a copy into pinned memory hasn't been waited for, the host faults if it touches that too.
void Seclude(Bytes pinned, bool secluded);

}  // namespace muster::simulated

#include "tests/gpu/simulated/card.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace muster::simulated {
namespace {

constexpr size_t kAddressSpace = size_t{1} << 38;
constexpr size_t kPage = 4096;
constexpr size_t kGranule = 2 << 20;  // What cudaMalloc rounds to.

std::atomic<cudaError_t> sticky_error = cudaSuccess;

char* Map(size_t bytes, int access) {
  void* start = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) Misuse("this machine has no room for the simulation");
  return static_cast<char*>(start);
}

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// Addresses that are handed out once each, and never lead anywhere else.
struct Space {
  explicit Space(int access) : start(Map(kAddressSpace, access)) {}
  bool Has(const void* pointer) const {
    return pointer >= start && pointer < start + kAddressSpace;
  }
  char* Take(size_t bytes) { return start + used.fetch_add(bytes); }

  char* start;
  std::atomic<size_t> used = 0;
};

struct Memory {
  Space card{PROT_NONE};
  char* contents = Map(kAddressSpace, PROT_READ | PROT_WRITE);
  Space pinned{PROT_READ | PROT_WRITE};
  std::mutex mutex;  // Guards the rest.
  std::map<void*, size_t> blocks;
  int64_t held = 0;
};

Memory& TheMemory();

void ExplainFault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (OnCard(info->si_addr)) Misuse("the host touched device memory");
  if (IsPinned(info->si_addr)) Misuse("the host used a buffer with no wait for the copy into it");
}

Memory& TheMemory() {
  static Memory* const kMemory = [] {
    struct sigaction action{};
    action.sa_sigaction = ExplainFault;
    action.sa_flags = SA_SIGINFO | SA_RESETHAND;
    sigaction(SIGSEGV, &action, nullptr);
    return new Memory;
  }();
  return *kMemory;
}

}  // namespace

void Misuse(const std::string& what) {
  std::fprintf(stderr, "simulated GPU: %s\n", what.c_str());
  std::abort();
}

int64_t Setting(const char* name, int64_t fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoll(text);
}

// In a mapped file, since a trainer is killed or leaves by _Exit.
Counts& TheCounts() {
  static Counts* const kCounts = [] {
    const char* path = std::getenv("SIMULATED_GPU_COUNTS");
    if (path == nullptr) return new Counts{};
    const int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (ftruncate(file, sizeof(Counts)) != 0) Misuse(std::string("can't write ") + path);
    return static_cast<Counts*>(
        mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  }();
  return *kCounts;
}

void PassPoint() {
  const std::string point = "@" + std::to_string(++TheCounts().points);
  const char* fault = std::getenv("SIMULATED_GPU_FAULT");
  if (fault == nullptr) return;
  if (fault == "kill" + point) raise(SIGKILL);
  if (fault == "freeze" + point) raise(SIGSTOP);
  if (fault == "ecc" + point) sticky_error = cudaErrorECCUncorrectable;
}

cudaError_t StickyError() { return sticky_error; }

int64_t TotalBytes() { return Setting("SIMULATED_GPU_MEMORY", 12'790'923'264); }

int64_t FreeBytes() {
  const std::scoped_lock lock(TheMemory().mutex);
  return TotalBytes() - TheMemory().held;
}

void* Allocate(size_t bytes) {
  Memory& memory = TheMemory();
  bytes = RoundUp(bytes, kGranule);
  const std::scoped_lock lock(memory.mutex);
  if (memory.held + static_cast<int64_t>(bytes) > TotalBytes()) return nullptr;
  memory.held += static_cast<int64_t>(bytes);
  TheCounts().peak_bytes = std::max<int64_t>(TheCounts().peak_bytes, memory.held);
  return memory.blocks.emplace(memory.card.Take(bytes), bytes).first->first;
}

void Free(void* start) {
  Memory& memory = TheMemory();
  const std::scoped_lock lock(memory.mutex);
  const auto block = memory.blocks.extract(start);
  if (!block) Misuse("cudaFree of what cudaMalloc didn't give");
  memory.held -= static_cast<int64_t>(block.mapped());
  Zero(Reach(start, block.mapped()));
}

bool OnCard(const void* pointer) { return TheMemory().card.Has(pointer); }

Bytes Reach(const void* start, size_t bytes) {
  char* first = static_cast<char*>(const_cast<void*>(start));
  return {OnCard(start) ? TheMemory().contents + (first - TheMemory().card.start) : first, bytes};
}

// Whole pages go back to the system, so a tensor that only kernels write costs no memory.
void Zero(Bytes bytes) {
  const size_t head = -reinterpret_cast<uintptr_t>(bytes.data()) % kPage;
  if (bytes.size() >= head + kPage) {
    const size_t pages = (bytes.size() - head) / kPage * kPage;
    std::memset(bytes.data(), 0, head);
    madvise(bytes.data() + head, pages, MADV_DONTNEED);
    bytes = bytes.subspan(head + pages);
  }
  std::memset(bytes.data(), 0, bytes.size());
}

void GiveBackZeros(Bytes bytes) {
  constexpr size_t kRun = 64 * kPage;
  bytes = bytes.subspan(std::min(bytes.size(), -reinterpret_cast<uintptr_t>(bytes.data()) % kPage));
  for (; bytes.size() >= kRun; bytes = bytes.subspan(kRun)) {
    if (bytes[0] == 0 && std::memcmp(bytes.data(), bytes.data() + 1, kRun - 1) == 0)
      Zero(bytes.first(kRun));
  }
}

void* AllocatePinned(size_t bytes) { return TheMemory().pinned.Take(RoundUp(bytes + 1, kPage)); }

bool IsPinned(const void* pointer) { return TheMemory().pinned.Has(pointer); }

void Seclude(Bytes pinned, bool secluded) {
  const size_t into_page = reinterpret_cast<uintptr_t>(pinned.data()) % kPage;
  mprotect(pinned.data() - into_page, pinned.size() + into_page,
           secluded ? PROT_NONE : PROT_READ | PROT_WRITE);
}

}  // namespace muster::simulated

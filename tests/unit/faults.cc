// Preloaded into real processes, to give them faults that a test can't otherwise cause.
//   A file in the folder MUSTER_FAULTS makes mmap fail for any file of the same name.
//   SIGUSR1 makes the main thread's next allocation fail.
//   SIGUSR2 hangs the main thread, and leaves the others running.
//   MUSTER_FLIP=N flips one bit in the result of the process's Nth logarithm that isn't zero.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <new>

namespace {

std::atomic<bool> out_of_memory = false;

[[gnu::constructor]] void Install() {
  (void)std::signal(SIGUSR1, [](int) { out_of_memory = true; });
  (void)std::signal(SIGUSR2, [](int) {
    for (;;) pause();
  });
}

bool MustFail(int descriptor) {
  namespace fs = std::filesystem;
  const char* folder = std::getenv("MUSTER_FAULTS");
  if (folder == nullptr || descriptor < 0) return false;
  std::error_code error;
  const fs::path file = fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor), error);
  return !error && fs::exists(folder / file.filename(), error);
}

}  // namespace

// NOLINTBEGIN: These replace the libraries' own functions, and must look like them.
extern "C" void* mmap(void* at, size_t size, int access, int flags, int descriptor, off_t offset) {
  if (!MustFail(descriptor))
    return reinterpret_cast<void*>(syscall(SYS_mmap, at, size, access, flags, descriptor, offset));
  errno = ENOMEM;
  return MAP_FAILED;
}

extern "C" double log(double x) noexcept {
  static const auto real = reinterpret_cast<double (*)(double)>(dlsym(RTLD_NEXT, "log"));
  static const char* const chosen = std::getenv("MUSTER_FLIP");
  static std::atomic<long> calls = 0;
  const uint64_t flip =
      chosen != nullptr && x != 1 && ++calls == std::atol(chosen) ? uint64_t{1} << 44 : 0;
  return std::bit_cast<double>(std::bit_cast<uint64_t>(real(x)) ^ flip);
}

void* operator new(size_t size) {
  const bool fails =
      out_of_memory && syscall(SYS_gettid) == getpid() && out_of_memory.exchange(false);
  void* memory = fails ? nullptr : std::malloc(size == 0 ? 1 : size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
// NOLINTEND

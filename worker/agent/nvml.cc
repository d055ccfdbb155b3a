#include "worker/agent/nvml.h"

#include <dlfcn.h>

#include <array>
#include <format>

#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {
namespace {

// From NVML's interface, which comes with the driver and so can't be linked against.
constexpr int kNvmlSuccess = 0;
constexpr int kNvmlNotSupported = 3;
constexpr int kNvmlGpuIsLost = 15;
constexpr int kDieSensor = 0;
constexpr int kCorrected = 0;
constexpr int kUncorrected = 1;
constexpr int kSinceDriverLoad = 0;

template <typename... Args>
int CallNvml(const char* name, Args... args) {
  static void* const kLibrary = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* function = kLibrary == nullptr ? nullptr : dlsym(kLibrary, name);
  return function == nullptr ? kNvmlNotSupported
                             : reinterpret_cast<int (*)(Args...)>(function)(args...);
}

// Returns what is wrong with it, if anything.
std::string ReadGpu(const std::string& card, v1::Gpu& gpu) {
  void* device = nullptr;
  const auto index = ParseCount(card);
  int code = index
                 ? CallNvml("nvmlDeviceGetHandleByIndex_v2", static_cast<unsigned>(*index), &device)
                 : CallNvml("nvmlDeviceGetHandleByUUID", card.c_str(), &device);
  std::array<uint64_t, 3> total_free_used{};
  if (code == kNvmlSuccess)
    code = CallNvml("nvmlDeviceGetMemoryInfo", device, total_free_used.data());
  if (code == kNvmlGpuIsLost)
    return "has fallen off the bus; reboot the machine, and check the card's power";
  if (code != kNvmlSuccess) return "";
  gpu.set_memory_bytes(total_free_used[0]);
  gpu.set_free_memory_bytes(total_free_used[1]);

  std::array<char, 96> name{};
  std::array<unsigned, 2> use_of_cores_and_memory{};
  unsigned celsius = 0;
  uint64_t errors = 0;
  if (CallNvml("nvmlDeviceGetName", device, name.data(), unsigned{name.size()}) == kNvmlSuccess)
    gpu.set_name(Printable(name.data()));
  if (CallNvml("nvmlDeviceGetUtilizationRates", device, use_of_cores_and_memory.data()) ==
      kNvmlSuccess)
    gpu.set_use_percent(use_of_cores_and_memory[0]);
  if (CallNvml("nvmlDeviceGetTemperature", device, kDieSensor, &celsius) == kNvmlSuccess)
    gpu.set_celsius(celsius);
  if (CallNvml("nvmlDeviceGetTotalEccErrors", device, kCorrected, kSinceDriverLoad, &errors) ==
      kNvmlSuccess)
    gpu.set_corrected_errors(errors);
  if (CallNvml("nvmlDeviceGetTotalEccErrors", device, kUncorrected, kSinceDriverLoad, &errors) ==
      kNvmlSuccess)
    gpu.set_uncorrected_errors(errors);
  return gpu.uncorrected_errors() == 0
             ? ""
             : "has uncorrected ECC errors; reboot the machine, or leave the card out with --gpus";
}

}  // namespace

void ReadGpus(const std::vector<std::string>& cards, v1::Health& health) {
  static const bool kReady = CallNvml("nvmlInit_v2") == kNvmlSuccess;
  if (!kReady) return;
  std::array<char, 80> driver{};
  CallNvml("nvmlSystemGetDriverVersion", driver.data(), unsigned{driver.size()});
  health.set_driver(Printable(driver.data()));
  for (const std::string& card : cards) {
    if (const std::string fault = ReadGpu(card, *health.add_gpus()); !fault.empty())
      health.set_problem(std::format("its GPU {} {}", Printable(card), fault));
  }
}

}  // namespace muster

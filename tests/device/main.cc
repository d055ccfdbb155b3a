// muster-device-check host                         every CPU instruction set, and CUDA emulated
// muster-device-check DEVICE kernels               DEVICE is "cpu" or a GPU's number
// muster-device-check DEVICE group RANK RANKS PORT
// muster-device-check DEVICE steps FILE PRECISION mt5|llama SIZE...

#include <ATen/ATen.h>

#include <cstdlib>
#include <iostream>

#include "tests/device/checks.h"
#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

int failures = 0;

}  // namespace

void Expect(const std::string& what, bool holds) {
  failures += holds ? 0 : 1;
  std::cout << (holds ? "ok  " : "FAILED  ") << what << '\n' << std::flush;
}

void ExpectClose(const std::string& what, const at::Tensor& actual, const at::Tensor& expected,
                 double tolerance) {
  const auto error = (actual.cpu() - expected).abs().max().div(expected.abs().max()).item<double>();
  Expect(c10::str(what, ": off by ", error),
         actual.sizes() == expected.sizes() && error <= tolerance);
}

namespace {

void CheckHost() {
  const at::Device device = PrepareDevice(-1, 3);
  std::vector<const KernelBackend*> backends(CpuBackends().begin(), CpuBackends().end());
  backends.push_back(&EmulatedCudaKernels());
  for (const KernelBackend* backend : backends) {
    std::cout << c10::demangle(typeid(*backend).name()) << '\n';
    ChooseHostKernels(backend);
    CheckKernels(device);
    CheckTraining(device, backend,
                  {{}, {.llama = true}, {.varied = true}, {.llama = true, .varied = true}});
  }
}

void RunChecks(const std::vector<std::string>& words) {
  if (words.at(0) == "host") return CheckHost();
  const at::Device device = PrepareDevice(words[0] == "cpu" ? -1 : std::stoi(words[0]), 2);
  if (words.at(1) == "group")
    return CheckGroup(device, std::stoi(words.at(2)), std::stoi(words.at(3)),
                      std::stoi(words.at(4)));
  if (words[1] == "steps") {
    const Precision half = words.at(3) == "fp16-mixed" ? Precision::kFp16 : Precision::kBf16;
    std::array<int64_t, 7> sizes{};
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::stoll(words.at(5 + i));
    return TimeSteps(
        device, words[2],
        {words[3] == "fp32" ? Precision::kFp32 : half, words[3] == "bf16", words[4] == "llama"},
        sizes);
  }
  std::cout << HardwareName(device) << '\n';
  CheckKernels(device);
  for (const bool llama : {false, true}) {
    std::vector<Setup> setups = {{Precision::kFp32, false, llama},
                                 {Precision::kFp16, false, llama},
                                 {.llama = llama, .varied = true}};
    if (SupportsBf16(device))
      setups.insert(setups.end(),
                    {{Precision::kBf16, false, llama}, {Precision::kBf16, true, llama}});
    CheckTraining(device, nullptr, setups);
  }
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  try {
    muster::RunChecks({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    muster::Expect(error.what(), false);
  }
  std::cout.flush();
  // An abandoned group's threads may still be running.
  std::_Exit(muster::failures == 0 ? 0 : 1);
}

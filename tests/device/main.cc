// muster-device-check host                         every CPU instruction set, and CUDA emulated
// muster-device-check DEVICE kernels               DEVICE is "cpu" or a GPU's number
// muster-device-check DEVICE head                  times the sparse head against the dense one
// muster-device-check DEVICE group RANK RANKS PORT
// muster-device-check DEVICE steps FILE PRECISION mt5|llama SIZE...

#include <ATen/ATen.h>

#include <cstdlib>
#include <iostream>
#include <map>
#include <thread>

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
    if (backend != backends.back()) CheckNarrowCpuProducts();
    for (const Precision precision : {Precision::kBf16, Precision::kFp16}) {
      if (backend == backends.back()) CheckHalfKernels(device, precision);
    }
    CheckTraining(device, backend,
                  {{}, {.llama = true}, {.varied = true}, {.llama = true, .varied = true}});
  }
}

void RunChecks(const std::vector<std::string>& words) {
  if (words.at(0) == "host") return CheckHost();
  // Drawing a large model's weights takes longer than timing it.
  const unsigned threads = words.at(1) == "steps" ? std::thread::hardware_concurrency() : 2;
  const at::Device device =
      PrepareDevice(words[0] == "cpu" ? -1 : std::stoi(words[0]), static_cast<int>(threads));
  if (words[1] == "group")
    return CheckGroup(device, std::stoi(words.at(2)), std::stoi(words.at(3)),
                      std::stoi(words.at(4)));
  if (words[1] == "head") return TimeHead(device);
  if (words[1] == "steps") {
    const std::map<std::string, Precision> precisions = {{"fp32", Precision::kFp32},
                                                         {"tf32", Precision::kTf32},
                                                         {"fp16-mixed", Precision::kFp16},
                                                         {"bf16-mixed", Precision::kBf16},
                                                         {"bf16", Precision::kBf16}};
    std::array<int64_t, 7> sizes{};
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = std::stoll(words.at(5 + i));
    return TimeSteps(device, words[2],
                     {precisions.at(words.at(3)), words[3] == "bf16", words[4] == "llama"}, sizes);
  }
  std::cout << HardwareName(device) << '\n';
  CheckKernels(device);
  if (!device.is_cpu()) CheckHalfKernels(device, Precision::kFp16);
  if (!device.is_cpu() && SupportsBf16(device)) CheckHalfKernels(device, Precision::kBf16);
  for (const bool llama : {false, true}) {
    std::vector<Setup> setups = {{Precision::kFp32, false, llama},
                                 {Precision::kFp16, false, llama},
                                 {Precision::kTf32, false, llama},
                                 {.llama = llama, .varied = true}};
    if (SupportsBf16(device))
      setups.insert(setups.end(),
                    {{Precision::kBf16, false, llama},
                     {Precision::kBf16, true, llama},
                     {.precision = Precision::kBf16, .llama = llama, .varied = true}});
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

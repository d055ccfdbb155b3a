#include <spdlog/spdlog.h>
#include <torch/version.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/cli/program.h"
#include "worker/launcher/command_rank.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/host/worker_host.h"
#include "worker/trainer/kernels/trouble.h"
#include "worker/trainer/loop/train.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/source_hash.h"

namespace muster {
namespace {

void PrintDevices() {
  v1::Devices devices;
  devices.set_protocol(kProtocol);
  devices.set_gpus(CountGpus());
  *devices.mutable_platform() = OwnPlatform();
  std::cout << MessageToJson(devices);
}

v1::Failure::Kind Classify(const std::exception& error) {
  if (dynamic_cast<const StateLost*>(&error) != nullptr) return v1::Failure::STATE_LOST;
  if (dynamic_cast<const OutOfMemory*>(&error) != nullptr) return v1::Failure::OUT_OF_MEMORY;
  if (dynamic_cast<const UnfitMachine*>(&error) != nullptr) return v1::Failure::UNFIT;
  const auto* ours = dynamic_cast<const Error*>(&error);
  if (ours != nullptr && ours->kind() == ErrorKind::kInvalid) return v1::Failure::PERMANENT;
  if (ours != nullptr && ours->kind() == ErrorKind::kDamaged) return v1::Failure::BAD_CHECKPOINT;
  return v1::Failure::CRASH;
}

void RunRank() {
  spdlog::set_pattern("%l: %v");  // The worker adds the time.
  static WorkerHost host(File(kTrainerSocket, "the worker's socket"));
  try {
    if (IsCommand(host.setup().launch().spec())) {
      RunCommandRank(host);
      return;
    }
    const at::Device device = PrepareDevice(host.setup().gpu(), host.setup().threads());
    host.Start();
    Train(host.Job(), device, host);
  } catch (const std::exception& error) {
    const std::string cause = Printable(error.what());
    v1::JournalEntry entry;
    entry.mutable_failure()->set_kind(Classify(error));
    entry.mutable_failure()->set_message(cause.substr(0, cause.find('\n')));
    host.Record(entry);
    throw;
  }
}

}  // namespace

v1::Platform OwnPlatform() {
  const bool has_gpu = CountGpus() > 0;
  v1::Platform platform;
  platform.set_build(std::format("{}+{} libtorch-{}", Version(), SourceHash(), TORCH_VERSION));
  platform.set_device_kind(has_gpu ? "cuda" : "cpu");
  platform.set_hardware(HardwareName(DeviceOf(has_gpu ? 0 : -1)));
  return platform;
}

void AddDevicesCommand(CLI::App& app) {
  app.add_subcommand("devices", "Print this build and the devices that it can use")
      ->callback(PrintDevices);
}

void AddRankCommand(CLI::App& app) {
  app.add_subcommand("rank", "Run one rank for muster-worker")->group("")->callback(RunRank);
}

}  // namespace muster

#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <future>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/program.h"
#include "common/os/process.h"
#include "common/rpc/blob_service.h"
#include "worker/agent/coordinator_link.h"
#include "worker/agent/interfaces.h"
#include "worker/agent/probe_service.h"
#include "worker/agent/trainer_process.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

struct Options {
  std::string join;
  std::string state_folder;
  std::string name;
  std::string advertise;
  std::string interface;
  std::string cache_size = "20GB";
  std::vector<std::string> labels;
  std::vector<int> gpus;
  int slots = 0;
  int threads = 0;
  double price = 0;
};

std::string LoadIdentity(const fs::path& path) {
  if (!fs::exists(path)) WriteFileAtomically(path, RandomHex(16));
  return Printable(Trim(ReadFile(path)));
}

// Before any thread starts, since it changes the environment that trainers inherit.
void OfferGpus(const std::vector<int>& gpus) {
  // CUDA's own order puts the fastest first, and nvidia-smi's doesn't.
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
  std::vector<std::string> cards;
  for (const int gpu : std::set<int>(gpus.begin(), gpus.end()))
    cards.push_back(std::to_string(gpu));
  if (!cards.empty()) setenv("CUDA_VISIBLE_DEVICES", Join(cards, ",").c_str(), 1);
}

// By slot.
std::vector<std::string> OfferedCards(const Options& options, const v1::Devices& devices) {
  std::vector<std::string> cards = Split(GetEnv("CUDA_VISIBLE_DEVICES").value_or(""), ",");
  if (!options.gpus.empty() && std::ssize(cards) != devices.gpus())
    FailInvalid(
        "--gpus names {}, but muster-trainer can use {} of them; check `nvidia-smi -L`, and that "
        "this is a build for CUDA",
        Count(std::ssize(cards), "GPU"), devices.gpus());
  while (std::ssize(cards) < devices.gpus()) cards.push_back(std::to_string(cards.size()));
  cards.resize(options.slots > 0 ? std::min(options.slots, devices.gpus()) : devices.gpus());
  return cards;
}

TrainerOptions PlanTrainers(const Options& options, const v1::Devices& devices,
                            const std::string& host) {
  const int gpus = devices.gpus();
  if (gpus > 0 && options.slots > gpus) {
    FailInvalid("--slots is {}, but there {}, and two ranks can't share one; lower it",
                options.slots, gpus == 1 ? "is 1 GPU" : std::format("are {} GPUs", gpus));
  }
  if (gpus == 0 && fs::exists("/dev/nvidia0")) {
    spdlog::warn(
        "this machine has an NVIDIA GPU that muster-trainer can't use; offering CPU slots");
  }
  const int slots = options.slots > 0 ? options.slots : std::max(gpus, 1);
  const int threads = options.threads > 0 ? options.threads : std::max(UsableCores() / slots, 1);
  return {SiblingProgram("muster-trainer"),
          slots,
          threads,
          gpus > 0,
          host,
          fs::absolute(options.state_folder) / "work",
          fs::absolute(options.state_folder) / "setups"};
}

// At boot the network may come up after us.
std::string FindOwnHost(const Address& coordinator) {
  for (bool warned = false;;) {
    try {
      return LocalHostToward(coordinator);
    } catch (const Error& error) {
      if (!std::exchange(warned, true)) spdlog::warn("{}; trying again", error.what());
      if (AwaitStopSignal(1000)) throw;
    }
  }
}

// Stays until the coordinator has moved our ranks, so that no step is lost.
void Leave(Agent& agent, const WorkerContext& context) {
  agent.BeginLeaving();
  if (!agent.Idle()) spdlog::info("handing over the running ranks; signal again to stop at once");
  const auto start = Clock::now();
  auto last_connected = start;
  do {
    if (context.connected) last_connected = Clock::now();
  } while (!AwaitStopSignal(50) && !agent.Idle() && Clock::now() - last_connected < 5s &&
           Clock::now() - start < 10min);
}

void Work(const Options& options) {
  BlockStopSignals();
  const auto cache_bytes = ParseBytes(options.cache_size);
  if (!cache_bytes)
    FailInvalid("--cache-size must be a size such as 20GB; got {}", Quoted(options.cache_size));
  if (options.name != Printable(options.name))
    FailInvalid("--name must be text with no control characters");
  for (const std::string& label : options.labels) {
    if (label.empty() || label != Trim(Printable(label)))
      FailInvalid("--label must be plain text, such as fast or room=204");
  }
  OfferGpus(options.gpus);
  const Credentials credentials = Credentials::Load(options.join);
  if (credentials.worker.certificate.empty()) {
    FailInvalid("{} is for jobctl; a worker needs join.yaml, from the same folder", options.join);
  }
  const fs::path folder = fs::absolute(options.state_folder);
  const File lock = LockFolder(folder, "muster-worker");
  std::error_code ignored;
  fs::remove_all(folder / "work", ignored);
  const BlobStore store(folder / "blobs");
  const v1::Devices devices = AskForDevices(SiblingProgram("muster-trainer"));
  std::string host = options.interface.empty() ? "" : AddressOfInterface(options.interface);
  if (!options.advertise.empty()) host = options.advertise;
  if (host.empty()) host = FindOwnHost(Address::Parse(credentials.address));
  ChooseInterface(options.interface, host);
  const Monitor monitor(folder, OfferedCards(options, devices));
  RpcBlobTransport transport(credentials, store);
  const Gate peers = Gate::OneOf([&] { return std::vector{transport.PeerCredentials().token}; });
  BlobService blob_service(store, peers,
                           Gate([](std::string_view) { return Gate::UnknownToken(); }));
  ProbeService probes(transport, peers);
  const RpcServer server({host, 0}, credentials.worker, {&blob_service, &probes});
  WorkerContext context(PlanTrainers(options, devices, host), store, transport, *cache_bytes);
  Agent agent(context);

  v1::Hello hello;
  hello.set_identity(LoadIdentity(folder / "identity"));
  hello.set_name(options.name.empty() ? std::format("{}-{:.4}", HostName(), hello.identity())
                                      : options.name);
  hello.set_incarnation(RandomHex(16));
  hello.set_machine(MachineId());
  hello.set_blob_address(server.address().ToString());
  hello.mutable_labels()->Assign(options.labels.begin(), options.labels.end());
  hello.set_version(Version());
  hello.set_price(options.price);
  hello.set_slots(context.trainer.slots);
  *hello.mutable_platform() = devices.platform();
  hello.mutable_platform()->set_threads(context.trainer.threads);
  spdlog::info("offering {} ({}, {} each) to {}", Count(hello.slots(), "slot"),
               devices.platform().hardware(), Count(context.trainer.threads, "thread"),
               credentials.address);

  std::stop_source stop;
  auto link = std::async(std::launch::async, [&] {
    StayConnected(options.join, credentials, hello, {context, agent, transport, monitor},
                  stop.get_token());
  });
  while (link.wait_for(0s) != std::future_status::ready) {
    if (!AwaitStopSignal(100)) continue;
    Leave(agent, context);
    stop.request_stop();
    break;
  }
  link.get();
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  muster::Options options;
  muster::RunProgram(
      "muster-worker", "Runs trainers on this machine for a coordinator.", argc, argv,
      [&](CLI::App& app) {
        app.add_option("--join", options.join, "The coordinator's join.yaml")
            ->required()
            ->type_name("FILE");
        muster::AddLogOption(app);
        app.add_option("--state-dir", options.state_folder, "The folder for this worker's blobs")
            ->required()
            ->type_name("DIR");
        app.add_option("--name", options.name, "Default: the host's name and four characters");
        app.add_option("--slots", options.slots,
                       "Trainers at once. Default: one for each GPU, or 1")
            ->check(CLI::Range(1, 1024));
        app.add_option("--gpus", options.gpus, "Offer only these, as nvidia-smi numbers them")
            ->delimiter(',')
            ->check(CLI::Range(0, 1023))
            ->type_name("0,2");
        app.add_option("--label", options.labels, "For resources.labels; give it once for each")
            ->delimiter(',');
        app.add_option("--threads", options.threads,
                       "CPU threads of each. Default: an equal share of the cores")
            ->check(CLI::Range(1, 1024));
        app.add_option(
               "--advertise", options.advertise,
               "This machine's address for peers. Default: the one that reaches the coordinator")
            ->type_name("HOST");
        app.add_option("--interface", options.interface,
                       "The network interface for traffic between ranks. Default: that address's")
            ->type_name("NAME");
        app.add_option("--cache-size", options.cache_size,
                       "Disk for models and data that no running job uses")
            ->capture_default_str();
        app.add_option("--price", options.price,
                       "What this whole machine costs for an hour, for `jobctl report`")
            ->check(CLI::Range(0.0, 1e6));
        app.callback([&] { muster::Work(options); });
      });
}

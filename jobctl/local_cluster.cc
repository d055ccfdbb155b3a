#include "jobctl/local_cluster.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "common/os/process.h"
#include "jobctl/client.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

std::string WorkerName(int number) { return std::format("worker-{}", number); }

std::string LastLine(const fs::path& path) {
  std::ifstream file(path);
  std::string last;
  for (std::string line; std::getline(file, line);) last = line;
  return last;
}

}  // namespace

LocalCluster::LocalCluster(const std::string& folder, bool outlives_us)
    : folder_(fs::absolute(folder.empty() ? UserFolder("XDG_STATE_HOME", ".local/state") / "muster"
                                          : fs::path(folder))),
      outlives_us_(outlives_us) {}

int LocalCluster::UsualWorkers() const {
  const auto count = ParseCount(LastLine(folder_ / "workers"));
  return static_cast<int>(std::clamp<int64_t>(count.value_or(1), 0, 64));
}

void LocalCluster::SetPrice(double price) const {
  const File lock = LockFolder(folder_, "jobctl");
  if (ParseNumber(LastLine(folder_ / "price")).value_or(0) == price) return;
  WriteFileAtomically(folder_ / "price", std::format("{}", price));
  Stop(WorkersFrom(1));
}

void LocalCluster::Up(int workers) const {
  const File lock = LockFolder(folder_, "jobctl");
  WriteFileAtomically(folder_ / "workers", std::to_string(workers));
  Stop(WorkersFrom(workers + 1));
  AwaitReady(StartAll(workers));
}

std::vector<std::string> LocalCluster::StartAll(int workers) const {
  Start(kCoordinator, "muster-coordinator", {});
  AwaitReady({});
  const bool share_gpus = workers > 1 && !GetEnv(kVisibleGpus);
  std::vector<std::string> names;
  for (int number = 1; number <= workers; ++number) {
    if (share_gpus) setenv(kVisibleGpus, std::to_string(number - 1).c_str(), 1);
    names.push_back(WorkerName(number));
    Start(names.back(), "muster-worker",
          {"--join", folder_ / kCoordinator / "join.yaml", "--name", names.back(), "--threads",
           std::to_string(std::max(UsableCores() / workers, 1)), "--price",
           std::format("{}", ParseNumber(LastLine(folder_ / "price")).value_or(0))});
  }
  if (share_gpus) unsetenv(kVisibleGpus);
  return names;
}

int LocalCluster::Down() const {
  if (!fs::exists(folder_)) return 0;
  const File lock = LockFolder(folder_, "jobctl");
  const int workers = Stop(WorkersFrom(1));
  return workers + Stop({kCoordinator});
}

void LocalCluster::KillAndRestart(const std::string& name) const {
  Kill(name);
  StartAll(UsualWorkers());
}

void LocalCluster::Destroy() const {
  for (const std::string& name : WorkersFrom(1)) Kill(name);
  Kill(kCoordinator);
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void LocalCluster::Kill(const std::string& name) const {
  if (const auto pid = RunningPid(name); pid && kill(*pid, SIGKILL) == 0) Reap(*pid);
}

std::optional<pid_t> LocalCluster::RunningPid(const std::string& name) const {
  std::ifstream file(folder_ / (name + ".pid"));
  pid_t pid = 0;
  std::string start_time;
  std::string boot;
  if (!(file >> pid >> start_time >> boot) || pid <= 1 || boot != MachineId()) return std::nullopt;
  const ProcessInfo process = InspectProcess(pid);
  return process.state != 'Z' && process.start_time == start_time ? std::optional(pid)
                                                                  : std::nullopt;
}

void LocalCluster::Start(const std::string& name, const std::string& program,
                         std::vector<std::string> arguments) const {
  if (RunningPid(name)) return;
  arguments.insert(arguments.begin(), {SiblingProgram(program), "--state-dir", folder_ / name,
                                       "--log", folder_ / (name + ".log")});
  const File log(folder_ / (name + ".log"), O_WRONLY | O_CREAT | O_APPEND);
  const pid_t pid = Spawn({arguments,
                           {{log.descriptor(), STDOUT_FILENO}, {log.descriptor(), STDERR_FILENO}},
                           /*daemon=*/outlives_us_});
  WriteFileAtomically(folder_ / (name + ".pid"),
                      std::format("{} {} {}\n", pid, InspectProcess(pid).start_time, MachineId()));
}

void LocalCluster::AwaitReady(const std::vector<std::string>& workers) const {
  std::vector<std::string> names = workers;
  names.emplace_back(kCoordinator);
  const int64_t asked = UnixMilliseconds();
  for (const auto deadline = Clock::now() + 2min; Clock::now() < deadline;
       std::this_thread::sleep_for(20ms)) {
    for (const std::string& name : names) {
      const fs::path log = folder_ / (name + ".log");
      if (!RunningPid(name))
        Fail(ErrorKind::kRefused, "the {} ended: {} (see {})", name, LastLine(log), log.string());
    }
    try {
      const v1::NodeList list = Client(ClientConfig()).Nodes();
      const auto joined = std::ranges::count_if(list.nodes(), [&](const v1::Node& node) {
        return node.last_seen_time() >= asked && std::ranges::count(workers, node.name()) > 0;
      });
      if (joined == std::ssize(workers)) return;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnreachable) throw;
    }
  }
  Fail(ErrorKind::kUnreachable, "the cluster isn't ready after two minutes; see the logs in {}",
       folder_.string());
}

int LocalCluster::Stop(const std::vector<std::string>& names) const {
  const auto signal_all = [&](int signal) {
    return static_cast<int>(std::ranges::count_if(names, [&](const std::string& name) {
      const auto pid = RunningPid(name);
      return pid && kill(*pid, signal) == 0;
    }));
  };
  const int running = signal_all(SIGTERM);
  const auto deadline = Clock::now() + 2min;
  while (signal_all(Clock::now() < deadline ? SIGCONT : SIGKILL) > 0)
    std::this_thread::sleep_for(20ms);
  for (const std::string& name : names) fs::remove(folder_ / (name + ".pid"));
  return running;
}

std::vector<std::string> LocalCluster::WorkersFrom(int first) const {
  std::vector<std::string> names;
  for (int number = first;
       fs::exists(folder_ / (WorkerName(number) + ".log")) || number <= UsualWorkers(); ++number) {
    names.push_back(WorkerName(number));
  }
  return names;
}

}  // namespace muster

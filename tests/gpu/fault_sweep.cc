// muster-fault-sweep JOB RANKS kill|freeze TRIALS [KEY=VALUE...]
//
// Runs the real training loop as that many processes on simulated GPUs, again and again, and
// strikes one of them at another point each time: of connecting, of a step, or of what follows.
// With 0 trials it takes every point. The processes are forked, which saves loading LibTorch anew.
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <iostream>
#include <random>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/waiting.h"
#include "common/job/local_inputs.h"
#include "worker/trainer/loop/train.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr auto kPromise = 2s;

// What a rank shares with the process that plays its coordinator.
struct Seen {
  std::atomic<bool> notified, free, finished;
  std::array<std::atomic<int64_t>, 64> tokens;  // Of each step that it took for done.
};

bool Within(Clock::duration limit, const auto& condition) {
  const auto end = Clock::now() + limit;
  while (!condition() && Clock::now() < end) std::this_thread::sleep_for(1ms);
  return condition();
}

class FileKeys final : public Rendezvous {
 public:
  explicit FileKeys(fs::path folder) : folder_(std::move(folder)) {}
  void Set(const std::string& key, const std::string& value) override {
    std::ofstream(PathOf(key) + ".new") << value;
    fs::rename(PathOf(key) + ".new", PathOf(key));
  }
  std::string Get(const std::string& key) override {
    Within(1h, [&] { return Has(key); });
    return ReadFile(PathOf(key));
  }
  bool Has(const std::string& key) override { return fs::exists(PathOf(key)); }

 private:
  std::string PathOf(const std::string& key) const {
    return folder_ / std::to_string(std::hash<std::string>()(key));
  }

  fs::path folder_;
};

class OneGeneration final : public Host {
 public:
  OneGeneration(fs::path folder, int rank, int ranks, Seen& seen)
      : folder_(std::move(folder)), seen_(seen) {
    placement_.set_generation(1);
    placement_.set_rank(rank);
    placement_.set_world_size(ranks);
  }

  std::optional<v1::Placement> AwaitPlacement(int64_t generation) override {
    if (generation == 0) return placement_;
    seen_.free = true;
    for (;;) pause();
  }
  bool Superseded(int64_t /*generation*/) override { return seen_.notified; }
  RendezvousPoint RendezvousOf(int64_t /*generation*/) override {
    return std::make_shared<FileKeys>(folder_);
  }
  void UpdateProgress(const std::function<void(v1::Progress&)>& /*change*/) override {}
  void Record(const v1::JournalEntry& entry) override {
    if (entry.has_metrics()) seen_.tokens.at(entry.metrics().step()) = entry.metrics().tokens();
    if (entry.has_result()) seen_.finished = true;
  }
  BlobStore CheckpointStore(int64_t /*step*/, int /*ranks*/) override { return ResultStore(); }
  BlobStore ResultStore() override { return BlobStore(folder_ / "blobs"); }
  bool ReadyForPart() override { return true; }

 private:
  fs::path folder_;
  v1::Placement placement_;
  Seen& seen_;
};

class Trial {
 public:
  Trial(const LocalJob& job, int victim, const std::string& fault)
      : seen_(static_cast<Seen*>(mmap(nullptr, job.most_ranks * sizeof(Seen),
                                      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
              job.most_ranks) {
    MakeFolder(folder_ / "blobs");
    for (int rank = 0; rank < job.most_ranks; ++rank) {
      if (pids_.emplace_back(fork()) != 0) continue;
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);
      setenv("SIMULATED_GPU_COUNTS", CountsOf(rank).c_str(), 1);
      if (rank == victim) setenv("SIMULATED_GPU_FAULT", fault.c_str(), 1);
      OneGeneration host(folder_, rank, job.most_ranks, seen_[rank]);
      try {
        Train(job, PrepareDevice(0, 1), host);
      } catch (const std::exception& error) {
        std::cerr << "rank " << rank << ": " << error.what() << '\n';
      }
      std::_Exit(1);
    }
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() {
    for (const pid_t pid : pids_) kill(pid, SIGKILL);
    for (const pid_t pid : pids_) waitpid(pid, nullptr, 0);
    fs::remove_all(folder_);
  }

  Seen& Of(int rank) const { return seen_[rank]; }
  int ranks() const { return static_cast<int>(pids_.size()); }
  bool IsStruck(int rank) const {
    siginfo_t info{};
    waitid(P_PID, pids_[rank], &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
    return info.si_pid != 0 && (info.si_status == SIGKILL || info.si_status == SIGSTOP);
  }
  // The last of the simulated card's counts.
  int64_t Points(int rank) const {
    const std::string counts = ReadFile(CountsOf(rank));
    return reinterpret_cast<const int64_t*>(counts.data() + counts.size())[-1];
  }

 private:
  fs::path CountsOf(int rank) const { return folder_ / std::format("counts-{}", rank); }

  fs::path folder_ = fs::temp_directory_path() / ("muster-sweep-" + RandomHex(8));
  std::span<Seen> seen_;
  std::vector<pid_t> pids_;
};

// Returns how long the slowest survivor took to be free.
Clock::duration Strike(const LocalJob& job, const Trial& clean, int victim,
                       const std::string& fault) {
  const Trial trial(job, victim, fault);
  const auto require = [&](bool holds, int rank, const char* otherwise) {
    if (!holds)
      Fail(ErrorKind::kSystem, "after {} of rank {}, rank {} {}", fault, victim, rank, otherwise);
  };
  require(Within(60s, [&] { return trial.IsStruck(victim); }), victim, "never got that far");
  Clock::duration slowest{};
  // One at a time, round the ring, so that each passes stale bytes to one that hasn't yet heard.
  for (int distance = 1; distance < trial.ranks(); ++distance) {
    const int rank = (victim + distance) % trial.ranks();
    std::this_thread::sleep_for(10ms);
    const auto notice = Clock::now();
    trial.Of(rank).notified = true;
    require(Within(kPromise, [&] { return trial.Of(rank).free.load(); }), rank,
            "wasn't free within 2 s of the notice");
    slowest = std::max(slowest, Clock::now() - notice);
    for (size_t step = 0; step < trial.Of(rank).tokens.size(); ++step) {
      const int64_t tokens = trial.Of(rank).tokens[step];
      require(tokens == 0 || tokens == clean.Of(rank).tokens[step], rank,
              "took an aborted collective for done");
    }
  }
  return slowest;
}

void Sweep(const std::vector<std::string>& words) {
  const JobFile file = LoadJobFile(words.at(0), {words.begin() + 4, words.end()});
  const LocalInputs inputs = FindLocalInputs(file);
  LocalJob job{file.settings, inputs.model, inputs.data,
               BlobStore(fs::path(words[0]).parent_path() / "tokenised")};
  job.most_ranks = std::stoi(words.at(1));

  const Trial clean(job, -1, "");
  std::vector<std::pair<int64_t, int>> points;
  for (int rank = 0; rank < clean.ranks(); ++rank) {
    if (!Within(30s, [&] { return clean.Of(rank).free.load(); }) || !clean.Of(rank).finished)
      Fail(ErrorKind::kSystem, "with no fault at all, rank {} didn't finish", rank);
    for (int64_t point = 1; point <= clean.Points(rank); ++point) points.emplace_back(point, rank);
  }
  // A quarter of the trials go to the first points, which are those of connecting.
  const size_t all = points.size();
  std::ranges::sort(points);
  if (const size_t trials = std::stoul(words.at(3)); trials > 0 && trials < all) {
    std::shuffle(points.begin() + static_cast<int64_t>(trials / 4), points.end(), std::mt19937(1));
    points.resize(trials);
  }
  Clock::duration slowest{};
  for (const auto& [point, victim] : points)
    slowest = std::max(slowest, Strike(job, clean, victim, std::format("{}@{}", words[2], point)));
  std::cout << std::format("struck at {} of {} points; the slowest survivor was free in {} ms\n",
                           points.size(), all, slowest / 1ms);
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  spdlog::set_level(spdlog::level::err);
  try {
    muster::Sweep({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

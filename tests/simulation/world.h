#pragma once

#include <functional>
#include <optional>
#include <random>
#include <variant>

#include "common/os/files.h"
#include "tests/simulation/fake_disk.h"
#include "tests/simulation/fake_worker.h"

namespace muster::simulation {

// The real core, with a simulated clock, disk, network and workers. A seed replays everything.
class World {
 public:
  // Probabilities. All zero is a perfect world.
  struct Weather {
    double loss = 0;  // For each message.
    double repeat = 0;
    double delay = 0;  // Which also reorders.
    double crash = 0;  // Of the coordinator, for each commit: just before it, or just after.
    double tear = 0;   // For each step.
  };

  struct Node {
    std::optional<FakeWorker> worker;  // Absent while the machine is down.
    int slots = 1;
    bool deaf = false;  // Hears nothing from the coordinator.
    bool mute = false;  // Is not heard by it.
    int stream = 0;     // 0 for none.
    bool greeted = false;
    core::Duration last_heard{};
    core::Duration next_report{};
    std::string last_report;
  };

  explicit World(uint64_t seed = 0, const core::Settings& settings = {});

  void StartWorker(const std::string& name, int slots = 1);
  // The coordinator sees the stream close, unless the machine just loses power.
  void KillWorker(const std::string& name, bool closes_stream = true);
  void CloseStream(const std::string& name, bool noticed);
  void CrashCoordinator(core::Duration downtime);
  // Stops the coordinator, and starts it on a copy of `disk` that was taken earlier.
  void PutBack(const FakeDisk& copy, core::Duration downtime);
  // A second worker, with a copy of this one's folder, tries to join. Returns why it was refused.
  std::string JoinAsClone(const std::string& name);
  // The job has 50 steps of 100 ms unless `overrides` say otherwise. Retries until acknowledged.
  int64_t Submit(const std::vector<std::string>& overrides);
  int64_t SubmitSpec(const v1::JobSpec& spec, const v1::JobInputs& inputs = {});
  // Nothing if the coordinator is down, or crashes before it replies. Throws what the core throws.
  std::optional<core::Effects> Apply(const core::Input& input);

  void Pass(core::Duration duration);
  // Returns false if the time runs out first.
  bool RunUntil(const std::function<bool()>& condition,
                core::Duration limit = std::chrono::minutes(10));
  bool RunUntil(int64_t job, v1::JobState state);

  const v1::Job& Job(int64_t id) const { return disk.jobs.at(id); }
  v1::NodeState StateOf(const std::string& node) const;
  // Ends or hangs the process that has this rank.
  void EndRank(int64_t job, int rank, v1::Failure::Kind kind = v1::Failure::CRASH);
  FakeTrainer& TrainerOf(int64_t job, int rank);
  std::vector<std::string> Events(int64_t job, const std::string& kind) const;
  bool Chance(double probability) {
    return probability > 0 && static_cast<double>(random() >> 11) * 0x1p-53 < probability;
  }

  std::mt19937_64 random;
  Weather weather;
  core::Actor actor;  // Who makes the requests.
  core::Time now{.wall = 1'000'000'000'000};
  bool audits = true;    // Compares the core with the disk after every input, which is slow.
  bool cut_off = false;  // The coordinator's own link is down.
  FakeDisk disk;
  std::map<std::string, Node> nodes;

 private:
  struct Message {
    std::string node;
    int stream = 0;
    std::variant<v1::Hello, v1::Report, v1::Orders> body;
  };

  void Tick();
  void Talk(const std::string& name, Node& node);
  void Train();
  void Send(Message message);
  void Deliver(Message message);

  core::Settings settings_;
  std::optional<core::Cluster> cluster_;
  core::Duration restart_at_{};
  std::multimap<core::Duration, Message> in_flight_;
  int counter_ = 0;
  bool tracing_ = GetEnv("MUSTER_SEED").has_value();  // A replay prints its events.
};

}  // namespace muster::simulation
